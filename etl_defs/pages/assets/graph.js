// The plan's graph, and what is left of it while some instances are closed.

class Graph {
  constructor({ nodes, edges, instances, opened, compact }) {
    this.nodes = new Map(nodes.map((node) => [node.id, node]));
    this.instances = new Map(instances.map((instance) => [instance.id, instance]));
    this.edges = edges;
    this.compact = compact;
    this.opened = new Set(opened);
  }

  /** The instances around a node, outermost first. An instance has the id of its input boundary. */
  around(id) {
    const instances = [];
    for (let at = this.nodes.get(id).instance; at; at = this.instances.get(at).parent) instances.unshift(at);
    return instances;
  }

  /** The id of the box that shows a node: its own, or that of a closed instance. */
  boxOf(id) {
    return this.around(id).find((instance) => !this.opened.has(instance)) ?? id;
  }

  isClosed(id) {
    return this.instances.has(id) && !this.opened.has(id);
  }

  /** Opens whatever hides a node. Says whether anything did. */
  reveal(id) {
    const closed = this.around(id).filter((instance) => !this.opened.has(instance));
    for (const instance of closed) this.opened.add(instance);
    return closed.length > 0;
  }

  /** The boxes, each after its inputs, the edges between them, and the frames of the open instances. */
  view() {
    const boxes = [...this.nodes.keys()].filter((id) => this.boxOf(id) === id);
    const edges = this.edges
      .map((edge) => ({ ...edge, from: this.boxOf(edge.from), to: this.boxOf(edge.to) }))
      .filter((edge) => edge.from !== edge.to)
      .map((edge) => ({ ...edge, label: this.#label(edge) }));
    const frames = boxes.filter((id) => this.opened.has(id));
    return { boxes, edges, frames };
  }

  /** The open instance whose frame holds a box. */
  frameOf(id) {
    return this.around(id).findLast((instance) => this.opened.has(instance));
  }

  #label(edge) {
    if (this.isClosed(edge.from)) return edge.fromPort;
    return this.compact ? undefined : { catch: "caught", "dead-letter": "rejected" }[edge.kind];
  }
}

/** The edges on all paths from a box, following each edge from its end `near` to its end `far`. */
function pathsFrom(id, edges, near, far) {
  const onward = Map.groupBy(edges, (edge) => edge[near]);
  const reached = new Set([id]);
  for (const at of reached) for (const edge of onward.get(at) ?? []) reached.add(edge[far]);
  return edges.filter((edge) => reached.has(edge[near]));
}
