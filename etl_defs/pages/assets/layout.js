// Where the boxes go, which dagre decides, and the curves between them.

const AXES = { TB: ["y", "height"], LR: ["x", "width"] };
const LABEL = { letter: 6.4, padding: 12, height: 18 };
const [GAP, LANES] = [80, 4];

/** `sizeOf` measures a box. `direction` is "TB", for top to bottom, or "LR". */
function layOut(graph, view, sizeOf, direction) {
  // Prefixed, since an instance's frame and its input boundary share an id.
  const [box, frame] = [(id) => `box ${id}`, (id) => `frame ${id}`];
  const model = new dagre.graphlib.Graph({ compound: true, multigraph: true });
  const [nodesep, ranksep] = direction === "LR" ? [graph.compact ? 12 : 20, 60] : [28, graph.compact ? 44 : 32];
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
  const ranksToClear = ranksLeftInFrame(graph, view);
  const routes = view.edges.map(({ from, to, kind, label }) => ({
    ...(label && { width: label.length * LABEL.letter + LABEL.padding, height: LABEL.height, labelpos: "c" }),
    weight: kind === "data" ? 3 : 1,
    minlen: 1 + (graph.around(to).includes(graph.frameOf(from)) ? 0 : ranksToClear(from)),
  }));
  // Backwards, because dagre breaks ties in favour of the last edge.
  for (const [index, { from, to }] of [...view.edges.entries()].reverse()) {
    model.setEdge(box(from), box(to), routes[index], `${index}`);
  }
  try {
    dagre.layout(model);
  } catch (error) {
    // dagre recurses along each path, and runs out of stack on one of well over a thousand nodes.
    if (!/call stack|recursion/.test(error.message)) throw error;
    lineUp(model, view.boxes.map(box), view.frames.map(frame), direction);
  }

  const boxes = new Map(view.boxes.map((id) => [id, model.node(box(id))]));
  // With all boxes of a rank equally long, no edge has to pass under a neighbour.
  const [along, extent] = AXES[direction];
  for (const rank of Map.groupBy(boxes.values(), (each) => each[along]).values()) {
    const longest = Math.max(...rank.map((each) => each[extent]));
    for (const each of rank) each[extent] = longest;
  }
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

/** Does dagre's job plainly: all boxes in one line, and beside it each edge that skips some. */
function lineUp(model, boxes, frames, direction) {
  const [[along, length], [across, breadth]] = [AXES[direction], AXES[direction === "LR" ? "TB" : "LR"]];
  const widest = Math.max(...boxes.map((id) => model.node(id)[breadth]));
  const middle = GAP + widest / 2;
  let end = GAP;
  for (const [place, id] of boxes.entries()) {
    const box = model.node(id);
    Object.assign(box, { place, [along]: end + box[length] / 2, [across]: middle });
    end += box[length] + GAP;
  }
  // Inner frames first. An instance's boxes follow one another, so no other box falls in its frame.
  for (const id of frames.toReversed()) {
    const inside = model.children(id).map((child) => model.node(child));
    const from = Math.min(...inside.map((each) => each[along] - each[length] / 2));
    const to = Math.max(...inside.map((each) => each[along] + each[length] / 2));
    const size = { [length]: to - from + GAP / 2, [breadth]: Math.max(...inside.map((each) => each[breadth])) + GAP };
    Object.assign(model.node(id), { ...size, [along]: (from + to) / 2, [across]: middle });
  }
  for (const edge of model.edges()) {
    const [from, to] = [model.node(edge.v), model.node(edge.w)];
    const skipped = Math.min(to.place - from.place - 1, LANES);
    const lane = skipped ? GAP + widest + (skipped * GAP) / LANES : middle;
    const turn = (box, sign) => ({ [along]: box[along] + (sign * (box[length] + GAP)) / 2, [across]: lane });
    const turns = skipped ? [turn(from, 1), turn(to, -1)] : [turn(from, 1)];
    Object.assign(model.edge(edge), { ...turns[0], points: [from, ...turns, to] });
  }
  Object.assign(model.graph(), { [length]: end, [breadth]: widest + 3 * GAP });
}

/** For a box in a frame, how many ranks of the frame lie beyond it. What reads a port goes past them all. */
function ranksLeftInFrame(graph, { boxes, edges }) {
  const incoming = Map.groupBy(edges, (edge) => edge.to);
  const [depth, deepest] = [new Map(), new Map()];
  for (const id of boxes) {
    depth.set(id, Math.max(0, ...(incoming.get(id) ?? []).map((edge) => depth.get(edge.from) + 1)));
    for (const frame of graph.around(id)) deepest.set(frame, Math.max(deepest.get(frame) ?? 0, depth.get(id)));
  }
  return (id) => (graph.frameOf(id) ? deepest.get(graph.frameOf(id)) - depth.get(id) : 0);
}

/** Leaves one box and enters the other square on, through the waypoints that keep it clear of the rest. */
function curve(from, route, to, direction) {
  const [along, extent] = AXES[direction];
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
