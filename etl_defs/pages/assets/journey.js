// A record's way through the graph. A step has the boxes that hold the record, the edges that led there, and a caption.

const STEP_MS = 1300;
const GLIDE_MS = 600;

/** From a box to the sinks. Where the flow fans out the record is copied, and where it meets again the copies wait. */
function onwardSteps(graph, { boxes, edges }, start, takes = (edge) => edge.kind === "data") {
  const incoming = Map.groupBy(edges.filter(takes), (edge) => edge.to);
  const depth = new Map([[start, 0]]);
  const steps = [{ boxes: [start], edges: [] }];
  for (const id of boxes) {
    const taken = (incoming.get(id) ?? []).filter((edge) => depth.has(edge.from));
    if (taken.length === 0) continue;
    depth.set(id, 1 + Math.max(...taken.map((edge) => depth.get(edge.from))));
    const step = (steps[depth.get(id)] ??= { boxes: [], edges: [] });
    step.boxes.push(id);
    step.edges.push(...taken);
  }
  return steps.map((step) => ({ ...step, caption: captionOf(graph, step.boxes) }));
}

/** From a source to the node where the record fails, and on to where its envelope ends up. */
function failingSteps(graph, view, id) {
  const steps = [];
  for (let at = id; at;) {
    const edge = view.edges.find((each) => each.to === at);
    steps.unshift({ boxes: [at], edges: edge ? [edge] : [], caption: captionOf(graph, [at]) });
    at = edge?.from;
  }
  const { fate } = graph.nodes.get(id);
  steps.push({ boxes: [id], edges: [], caption: `The record fails in ${id}. ${fate.words}`, failed: true });

  const holder = fate.kind === "catch" ? fate.to : id;
  if (fate.kind === "catch") steps.push({ boxes: [holder], edges: [], caption: `${holder} catches it.`, failed: true });
  const lets = (box) => graph.nodes.get(box).keeps?.includes(id) ?? true;
  const takes = (edge) => (edge.from === holder ? edge.kind === fate.kind : edge.kind === "data" && lets(edge.from));
  const envelope = onwardSteps(graph, view, holder, takes).slice(1);
  return [...steps, ...envelope.map((step) => ({ ...step, failed: true }))];
}

function captionOf(graph, boxes) {
  return boxes.length > 1 ? `On to ${boxes.join(", ")}.` : `${boxes[0]}: ${graph.nodes.get(boxes[0]).purpose}`;
}

class Player {
  #steps = [];
  #at = -1;
  #timer = null;

  constructor(diagram) {
    this.diagram = diagram;
  }

  load(steps) {
    this.pause();
    this.#steps = steps;
    this.#show(-1);
  }

  toggle() {
    if (this.#timer) return this.pause();
    this.#timer = setInterval(() => this.#advance(), STEP_MS);
    this.#showPlaying();
    this.#advance();
  }

  pause() {
    clearInterval(this.#timer);
    this.#timer = null;
    this.#showPlaying();
  }

  forward() {
    this.pause();
    this.#advance();
  }

  back() {
    this.pause();
    this.#show(Math.max(-1, this.#at - 1));
  }

  #advance() {
    this.#show((this.#at + 1) % this.#steps.length);
    if (this.#at === this.#steps.length - 1) this.pause();
  }

  #showPlaying() {
    $("#play").classList.toggle("playing", Boolean(this.#timer));
    $("#play span").textContent = this.#timer ? "Pause" : "Play";
  }

  #show(at) {
    const { diagram } = this;
    this.#at = at;
    for (const token of document.querySelectorAll(".token")) token.remove();
    for (const element of document.querySelectorAll("[data-record]")) delete element.dataset.record;
    $("#caption").replaceChildren();
    if (at < 0) return;

    for (const { edges, failed } of this.#steps.slice(0, at + 1)) {
      for (const edge of edges) diagram.line(edge).dataset.record = failed ? "failed" : "good";
    }
    const { boxes, edges, caption, failed } = this.#steps[at];
    for (const id of boxes) diagram.card(id).dataset.record = failed ? "failed" : "good";
    for (const edge of edges) glide(edge.path, failed);
    diagram.card(boxes[0]).scrollIntoView({ block: "nearest", inline: "nearest" });
    $("#caption").append(html("b", `${at + 1} of ${this.#steps.length}`), " ", caption);
  }
}

function glide(path, failed) {
  const token = html(failed ? "div.token.failed" : "div.token");
  token.style.offsetPath = `path("${path}")`;
  $(".world").append(token);
  const still = matchMedia("(prefers-reduced-motion: reduce)").matches;
  token.animate({ offsetDistance: ["0%", "100%"] }, { duration: still ? 0 : GLIDE_MS, easing: "ease-in-out" });
}
