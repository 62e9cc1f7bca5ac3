// Uploads with progress, and a delivery that updates while it runs. Every page also works without this script.

const $ = (selector, root = document) => root.querySelector(selector);
let uploading = false;

/** Replaces the page's content with that of `page`, and keeps a comment that is being written. */
function show(page) {
  const draft = $("#comment-text");
  const typing = draft && document.activeElement === draft;
  const composer = draft?.form;
  $("main").replaceWith($("main", page));
  if (composer) $("#comment-text")?.form.replaceWith(composer);
  if (typing) draft.focus({ preventScroll: true });
  $("#announcement").textContent = $(".next-step h2")?.textContent ?? "";
  enhance();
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
    if (!$("[data-version]", request.response) && request.status === 200) return location.reload();
    history.replaceState(null, "", location.pathname);
    show(request.response);
    $("main").focus({ preventScroll: true });
    scrollTo(0, 0);
  };
  tell(`Uploading ${files.length === 1 ? files[0].name : `${files.length} files`}…`, false);
  request.send(body);
}

async function watch() {
  const shown = $("[data-running]");
  if (shown && !uploading) {
    try {
      const page = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
      const version = $("[data-version]", page)?.dataset.version;
      if (version && version !== shown.dataset.version && shown.isConnected) show(page);
    } catch {
      // The server may be restarting. The next look will tell.
    }
  }
  setTimeout(watch, 700);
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
    select.onkeydown = (event) => (event.key === "Enter" ? select.form.requestSubmit() : (pointed = false));
    select.onchange = () => pointed && select.form.requestSubmit();
  }
  const cell = $(":target .offending") ?? $(".offending");
  const frame = cell?.closest(".scroll");
  if (cell) frame.scrollLeft = Math.max(0, cell.offsetLeft + cell.offsetWidth + 48 - frame.clientWidth);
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
addEventListener("beforeunload", (event) => uploading && event.preventDefault());

enhance();
watch();
