// Uploads with progress, and a delivery that updates while it runs. Every page also works without this script.

const $ = (selector, root = document) => root.querySelector(selector);
const submitted = new Set();
let uploading = false;

/** The elements of the page's content that stand for the same thing as `element`, in any version of the page. */
function counterparts(element) {
  const identity = (each) =>
    [each.closest("[id]")?.id, each.getAttribute("href"), each.form?.getAttribute("action"), each.name].join();
  const wanted = identity(element);
  return () => [...$("main").querySelectorAll(element.tagName)].filter((each) => identity(each) === wanted);
}

/** Notes where an element is, and returns a function that finds its successor once the content is replaced. */
function successorOf(element) {
  const find = counterparts(element);
  const position = find().indexOf(element);
  return () => find()[position];
}

function focusOn(element) {
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

const headline = () => $(".next-step h2") ?? $("main");

/** Replaces the page's content with that of `page`. The focus stays, and so does what is opened or being written. */
function show(page) {
  const focused = $("main").contains(document.activeElement) && successorOf(document.activeElement);
  const opened = [...document.querySelectorAll("main details[open]")].map(successorOf);
  const drafts = [...document.querySelectorAll("main textarea[id]")];
  const composer = $("#comment-text")?.form;
  $("main").replaceWith($("main", page));
  if (composer) $("#comment-text")?.form.replaceWith(composer);
  for (const draft of drafts) if (!draft.isConnected) document.getElementById(draft.id)?.replaceWith(draft);
  for (const successor of opened) successor()?.setAttribute("open", "");
  if (focused) {
    focusOn(focused() ?? headline());
    if (document.activeElement === document.body) focusOn(headline()); // Its successor is folded away.
  }
  $("#announcement").textContent = $(".next-step h2")?.textContent ?? "";
  enhance();
}

/** Scrolls the grid sideways to the cell that a line's link is about, or else to its first offending cell. */
function revealCell() {
  const row = $(".grid tr:target");
  const offending = [...(row ?? document).querySelectorAll(".offending")];
  const column = new URLSearchParams(location.search).get("column");
  const header = (cell) => $(".grid thead tr").cells[cell.cellIndex].dataset.column;
  const cell = offending.find((each) => header(each) === column) ?? offending[0];
  if (!cell) return row;
  const frame = cell.closest(".scroll");
  const besideLineNumbers = cell.offsetLeft - $(".line", frame).offsetWidth;
  const atRightEdge = cell.offsetLeft + cell.offsetWidth + 48 - frame.clientWidth;
  frame.scrollLeft = Math.min(besideLineNumbers, atRightEdge);
  return row && cell;
}

/** The browser scrolls to a link's row by itself, and sideways to its start. This comes after that. */
async function followLineLink() {
  await document.fonts.ready;
  await new Promise(requestAnimationFrame);
  const target = revealCell();
  if (target) focusOn(target);
}

function upload(form, files) {
  if (uploading || !files.length) return;
  const tell = (text, failed) => {
    $("#sending").hidden = false;
    $("#sending p").textContent = text;
    $("#sending progress").hidden = failed;
    uploading = !failed;
  };
  if (files.reduce((bytes, file) => bytes + file.size, 0) > form.dataset.limit) {
    return tell(`That is too large. One upload can hold ${form.dataset.limitText}.`, true);
  }
  const body = new FormData(form);
  body.delete("files");
  files.forEach((file) => body.append("files", file));
  const request = new XMLHttpRequest();
  request.open("POST", form.action);
  request.responseType = "document";
  request.upload.onprogress = (event) => ($("#sending progress").value = event.loaded / event.total);
  request.onerror = () => tell("The upload did not arrive. Check your connection and the file, and try again.", true);
  request.onload = () => {
    if (!request.response || !$("main", request.response)) return request.onerror();
    uploading = false;
    $("#sending").hidden = true;
    if (!$("[data-version]", request.response) && request.status === 200) return location.assign(request.responseURL);
    history.replaceState(null, "", location.pathname);
    show(request.response);
    focusOn($("main [role=alert]") ?? headline());
    scrollTo(0, 0);
  };
  tell(`Uploading ${files.length === 1 ? files[0].name : `${files.length} files`}…`, false);
  request.send(body);
}

async function watch() {
  const shown = $("[data-running]");
  if (shown && !uploading) {
    try {
      const answer = await fetch(location.href);
      if (answer.redirected) return location.reload(); // The session has ended.
      const page = new DOMParser().parseFromString(await answer.text(), "text/html");
      const version = $("[data-version]", page)?.dataset.version;
      if (version && version !== shown.dataset.version && shown.isConnected) {
        $("main", page).prepend(...document.querySelectorAll("main > .message")); // They may not have been read yet.
        show(page);
      }
    } catch {
      // The server may be restarting. The next look will tell.
    }
  }
  setTimeout(watch, 700);
}

const draftKey = () => `draft ${$(".me b")?.textContent} ${location.pathname}`;

/** Keeps all that is written on the page when one of its forms is sent. */
function keepDrafts(form) {
  const fields = [...document.querySelectorAll("textarea[id$=-reason], #comment-text")].filter((field) => field.value);
  const drafts = fields.map((field) => ({ id: field.id, text: field.value, sent: field.form === form }));
  const internal = $("#comment-text")?.form.internal?.checked;
  if (drafts.length) sessionStorage.drafts = JSON.stringify({ key: draftKey(), drafts, internal });
}

/** Puts back each text that was not sent, was refused, or led to the sign-in page or to an error. */
function restoreDrafts() {
  const kept = JSON.parse(sessionStorage.drafts ?? "null");
  if (!kept) return;
  if ($("main.gate")) return (sessionStorage.drafts = JSON.stringify({ ...kept, refused: true }));
  if (kept.key !== draftKey() && !(kept.key.startsWith(draftKey()) && $("#comment-text"))) return; // Or a page below it.
  sessionStorage.removeItem("drafts");
  const refused = kept.refused || $(".message.error");
  for (const draft of kept.drafts.filter((each) => refused || !each.sent)) {
    // A reason whose form is gone, since the delivery has moved on, may still be worth a comment.
    const field = document.getElementById(draft.id) ?? $("#comment-text");
    if (!field) continue;
    field.value = [field.value, draft.text].filter(Boolean).join("\n\n");
    if (kept.internal && field.form.internal) field.form.internal.checked = true;
    field.closest("details")?.setAttribute("open", "");
  }
}

function enhance() {
  for (const input of document.querySelectorAll("input[type=file]")) {
    const form = input.form;
    input.onchange = () => {
      upload(form, [...input.files]);
      input.value = "";
    };
  }
  for (const select of document.querySelectorAll(".filters select")) {
    // With the keyboard, arrows pass through the choices, and Enter applies one.
    let pointed = false;
    select.onpointerdown = () => (pointed = true);
    select.onkeydown = (event) => {
      pointed = false;
      if (event.key === "Enter") select.form.requestSubmit();
    };
    select.onchange = () => pointed && select.form.requestSubmit();
  }
  revealCell();
  for (const input of document.querySelectorAll("[data-select-all]")) input.onfocus = () => input.select();
}

addEventListener("dragover", (event) => {
  if (!$("#upload") || !event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("dragleave", (event) => event.relatedTarget || document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  document.body.classList.remove("dragging");
  if (!$("#upload") || !event.dataTransfer.files.length) return;
  event.preventDefault();
  upload($("#upload"), [...event.dataTransfer.files]);
});
addEventListener("click", (event) => event.target.closest(".me") || $(".me")?.removeAttribute("open"));
addEventListener("keydown", (event) => event.key === "Escape" && $(".me")?.removeAttribute("open"));
addEventListener("load", followLineLink);
addEventListener("click", (event) => event.target.closest("a[href*='#row-']") && setTimeout(followLineLink));
addEventListener("submit", (event) => {
  // A double click sends a form once.
  if (event.target.method !== "post") return;
  if (submitted.has(event.target)) event.preventDefault();
  submitted.add(event.target);
  keepDrafts(event.target);
  setTimeout(() => submitted.delete(event.target), 5000); // The visitor may have stopped the loading.
});
addEventListener("pageshow", () => submitted.clear());
addEventListener("beforeunload", (event) => uploading && event.preventDefault());

/** Scrolls the overview sideways to the chosen period, if that is out of sight. */
function revealPeriod() {
  const chosen = $(".overview .chosen");
  const frame = chosen?.closest(".scroll");
  if (frame && chosen.offsetLeft + chosen.offsetWidth > frame.clientWidth) {
    frame.scrollLeft = chosen.offsetLeft - $("th", frame).offsetWidth;
  }
}

enhance();
revealPeriod();
restoreDrafts();
watch();
