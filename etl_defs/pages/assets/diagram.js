// Draws the graph: puts the page's cards where the layout says, and the edges between them.

class Diagram {
  #cards = byData("node");
  #closed = byData("closed");
  #frames = byData("frame");
  #paths = new Map();
  #direction;

  constructor(graph, camera) {
    this.graph = graph;
    this.camera = camera;
  }

  card(id) {
    return (this.graph.isClosed(id) ? this.#closed : this.#cards).get(id);
  }

  /** The `<g>` that draws one of `this.edges`. */
  line(edge) {
    return this.#paths.get(edge);
  }

  draw() {
    const view = this.graph.view();
    const shown = new Set([...view.boxes.map((id) => this.card(id)), ...view.frames.map((id) => this.#frames.get(id))]);
    for (const element of document.querySelectorAll(".card, .frame")) {
      element.hidden = !shown.has(element);
      element.style.cssText = "";
    }

    const layout = this.#layOut(view);
    for (const [id, box] of layout.boxes) place(this.card(id), box);
    for (const [id, box] of layout.frames) place(this.#frames.get(id), box);
    this.boxes = view.boxes;
    this.edges = layout.edges;
    this.#paths = new Map(layout.edges.map((edge) => [edge, drawnEdge(edge)]));
    $(".edges").replaceChildren(...this.#paths.values());
    this.camera.show(layout);
  }

  /** Marks a box, and fades what neither feeds it nor is fed by it. Without a box, clears that. */
  highlight(id) {
    const edges = id
      ? [...pathsFrom(id, this.edges, "from", "to"), ...pathsFrom(id, this.edges, "to", "from")]
      : this.edges;
    const related = new Set([id, ...edges, ...edges.flatMap((edge) => [edge.from, edge.to])]);
    for (const edge of this.edges) this.line(edge).classList.toggle("faded", !related.has(edge));
    for (const box of this.boxes) {
      this.card(box).classList.toggle("faded", Boolean(id) && !related.has(box));
      this.card(box)
        .querySelector(".title")
        .setAttribute("aria-pressed", box === id);
    }
  }

  /** The direction that shows the graph larger is chosen once, so that opening an instance does not turn it. */
  #layOut(view) {
    const sizeOf = (id) => ({ width: this.card(id).offsetWidth + 1, height: this.card(id).offsetHeight });
    const [best] = (this.#direction ? [this.#direction] : ["LR", "TB"])
      .map((direction) => layOut(this.graph, view, sizeOf, direction))
      .sort((one, other) => this.camera.scaleFor(other) - this.camera.scaleFor(one));
    this.#direction = best.direction;
    return best;
  }
}

function place(element, { x, y, width, height }) {
  const box = { left: x - width / 2, top: y - height / 2, width, height };
  for (const [property, pixels] of Object.entries(box)) element.style[property] = `${pixels}px`;
}

function drawnEdge({ from, to, kind, path, label, labelBox: { x, y, width, height } }) {
  const line = svg("g", { class: `edge ${kind}`, "data-from": from, "data-to": to }, svg("path", { d: path }));
  if (label) {
    const plate = svg("rect", { x: x - width / 2, y: y - height / 2, width, height, rx: height / 2 });
    line.append(plate, svg("text", { x, y }, label));
  }
  return line;
}
