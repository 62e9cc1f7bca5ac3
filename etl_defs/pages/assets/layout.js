// Where the boxes go, which dagre decides, and the curves between them.

const LABEL = { letter: 6.4, padding: 12, height: 18 };

/** `sizeOf` measures a box. `direction` is "TB", for top to bottom, or "LR". */
function layOut(graph, view, sizeOf, direction, compact) {
  // Prefixed, since an instance's frame and its input boundary share an id.
  const [box, frame] = [(id) => `box ${id}`, (id) => `frame ${id}`];
  const model = new dagre.graphlib.Graph({ compound: true, multigraph: true });
  const [nodesep, ranksep] = compact ? [12, 36] : direction === "TB" ? [28, 32] : [20, 48];
  model.setGraph({ rankdir: direction, nodesep, ranksep, edgesep: 14, marginx: 24, marginy: 24 });

  for (const id of view.frames) {
    model.setNode(frame(id), {});
    const { parent } = graph.instances.get(id);
    if (parent) model.setParent(frame(id), frame(parent));
  }
  for (const id of view.boxes) {
    model.setNode(box(id), sizeOf(id));
    if (graph.frameOf(id)) model.setParent(box(id), frame(graph.frameOf(id)));
  }
  const routes = view.edges.map(({ from, to, kind, label }, index) => {
    const room = label ? { width: label.length * LABEL.letter + LABEL.padding, height: LABEL.height } : {};
    const route = { ...room, labelpos: "c", weight: kind === "data" ? 3 : 1 };
    model.setEdge(box(from), box(to), route, `${index}`);
    return route;
  });
  dagre.layout(model);

  const boxes = new Map(view.boxes.map((id) => [id, model.node(box(id))]));
  return {
    direction,
    width: model.graph().width,
    height: model.graph().height,
    boxes,
    frames: new Map(view.frames.map((id) => [id, model.node(frame(id))])),
    edges: view.edges.map((edge, index) => ({
      ...edge,
      path: curve(boxes.get(edge.from), routes[index], boxes.get(edge.to), direction),
      labelBox: routes[index],
    })),
  };
}

/** Leaves one box and enters the other square on, through the waypoints that keep it clear of the rest. */
function curve(from, route, to, direction) {
  const [along, extent] = direction === "TB" ? ["y", "height"] : ["x", "width"];
  const side = (box, sign) => ({ x: box.x, y: box.y, [along]: box[along] + (sign * box[extent]) / 2 });
  const waypoints = route.points.slice(1, -1);
  // Between neighbours, one sweep looks better than a detour, unless a label sits on the waypoint.
  const points = [side(from, 1), ...(waypoints.length > 1 || route.width ? waypoints : []), side(to, -1)];
  const spelt = ({ x, y }) => `${x.toFixed(1)} ${y.toFixed(1)}`;
  const sweeps = points.slice(1).map((end, index) => {
    const start = points[index];
    const halfway = { [along]: (start[along] + end[along]) / 2 };
    return `C ${spelt({ ...start, ...halfway })} ${spelt({ ...end, ...halfway })} ${spelt(end)}`;
  });
  return `M ${spelt(points[0])} ${sweeps.join(" ")}`;
}
