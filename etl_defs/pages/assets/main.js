// The page's state, and the controls that change it.

const plan = JSON.parse($("#plan").textContent);
const query = new URLSearchParams(location.search);
const graph = new Graph(plan);
const camera = new Camera($(".viewport"), $(".world"));
const diagram = new Diagram(graph, camera);
const player = new Player(diagram);
const details = byData("details");

let selected = null;
let runData = null;
let lostTimer = null;
let isLost = false;

function redraw() {
  diagram.draw();
  player.load(chosenJourney());
  paintRun();
  select(selected && graph.boxOf(selected));
}

function chosenJourney() {
  const [outcome, id] = $("#journey").value.split(" ");
  if (outcome === "good") return onwardSteps(graph, diagram, graph.boxOf(id));
  if (!graph.isClosed(graph.boxOf(id))) return failingSteps(graph, diagram, id);
  // The instance that holds the failing node has been closed.
  $("#journey").selectedIndex = 0;
  return chosenJourney();
}

function select(id) {
  selected = id;
  diagram.highlight(id);
  $(".panel").classList.toggle("empty", !id);
  $("#details").replaceChildren(id ? details.get(id).content.cloneNode(true) : "");
  if (!id) return;
  // Where the panel floats over the graph, it keeps to the side away from the box.
  $(".panel").classList.toggle("left", diagram.card(id).getBoundingClientRect().x > innerWidth / 2);
  if (runData) $("#details .run").append(...new Run(runData, graph, isLost).details(id));
}

function goTo(id) {
  if (graph.reveal(id)) redraw();
  select(id);
  camera.centre(diagram.card(id));
  diagram.card(id).querySelector(".title").focus();
}

function setOpen(id, open) {
  if (open) graph.reveal(id);
  else graph.opened.delete(id);
  redraw();
  camera.centre(diagram.card(id));
  diagram.card(id).querySelector(".title").focus({ preventScroll: true });

  query.delete("instance");
  for (const instance of graph.opened) query.append("instance", instance);
  history.replaceState(null, "", `?${query}`);
}

function showRun(data) {
  if (!Array.isArray(data?.nodes) || !data.runId) return tell("This file is neither a report nor a progress file.");
  if (data.pipeline !== plan.pipeline) return tell(`This is a run of ${data.pipeline}, not of ${plan.pipeline}.`);
  tell("");
  if (JSON.stringify(data) === JSON.stringify(runData)) return;
  const first = !runData;
  runData = data;
  watchForSilence(data);
  $(".stage").classList.add("with-run");
  // The cards grow by a line, so only the first run needs a new layout.
  if (first) return redraw();
  paintRun();
  select(selected);
}

/** A progress file is renewed every few seconds. The wait is timed here, since the run's clock may differ. */
function watchForSilence(data) {
  clearTimeout(lostTimer);
  isLost = false;
  if (!data.runningNodes) return;
  lostTimer = setTimeout(() => {
    isLost = true;
    paintRun();
    select(selected);
  }, SILENCE_MS);
}

function paintRun() {
  if (!runData) return;
  const run = new Run(runData, graph, isLost);
  const outdated = signOfAnotherPlan(runData, plan);
  $("#run").replaceChildren(...run.summary(), ...(outdated ? [html("p.problem", outdated)] : []));
  for (const id of diagram.boxes) run.decorate(diagram.card(id), id);
}

function tell(problem) {
  if ($("#notice").textContent !== problem) $("#notice").textContent = problem;
}

const actions = {
  select,
  deselect: () => select(null),
  go: goTo,
  open: (id) => setOpen(id, true),
  close: (id) => setOpen(id, false),
  play: () => player.toggle(),
  step: () => player.forward(),
  zoom: (direction) => camera.zoom(ZOOM.step ** direction),
  fit: () => camera.fit(),
  load: () => $("#file").click(),
};

document.addEventListener("click", ({ target }) => {
  const control = target.closest("a, [data-action]");
  if (control?.dataset.action) actions[control.dataset.action](control.dataset.id);
  else if (target.matches(".viewport, .world")) select(null);
});

$(".world").addEventListener("dblclick", ({ target }) => {
  const { closed, frame } = target.closest("[data-closed], [data-frame]")?.dataset ?? {};
  if (closed ?? (frame && !plan.opened.includes(frame))) setOpen(closed ?? frame, Boolean(closed));
});

document.addEventListener("keydown", (event) => {
  const act = { ArrowRight: actions.step, ArrowLeft: () => player.back(), Escape: actions.deselect }[event.key];
  const modified = event.altKey || event.ctrlKey || event.metaKey || event.shiftKey;
  if (!act || modified || event.target.matches("input, .scrolls")) return;
  event.preventDefault();
  act();
});

$("#journey").addEventListener("change", ({ target }) => {
  const [outcome, id] = target.value.split(" ");
  if (outcome === "failing") graph.reveal(id);
  selected = null;
  redraw();
});

$("#find").addEventListener("change", ({ target }) => {
  const wanted = target.value.trim().toLowerCase();
  const ids = [...graph.nodes.keys()];
  const id =
    ids.find((each) => each.toLowerCase() === wanted) ?? ids.find((each) => each.toLowerCase().includes(wanted));
  if (wanted && id) goTo(id);
});

$("#file")?.addEventListener("change", async ({ target }) => {
  const [file] = target.files;
  const data = await new Response(file).json().catch(() => null);
  // The result of a delivery's check holds its run's report.
  showRun(data?.report ?? data);
  target.value = "";
});

for (const id of query.getAll("instance")) {
  if (graph.instances.has(id)) graph.reveal(id);
  else tell(`There is no instance ${id} in this version.`);
}
if (plan.run) showRun(plan.run);
else redraw();

if (plan.follow) followScript(plan.follow, (data) => data.pipeline === plan.pipeline && showRun(data));
if (query.has("run") && location.protocol === "file:") {
  tell("A page opened from a file cannot fetch a run. Use Open a report, or etl docs --follow.");
} else if (query.has("run")) {
  followUrl(query.get("run"), showRun, tell);
}
