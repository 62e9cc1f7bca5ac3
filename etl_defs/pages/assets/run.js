// A run, from its report or its progress file, as it shows on the cards, above the graph and in the panel.

const TONES = { success: "good", partial: "warn", ok: "good", warning: "warn" };

class Run {
  /** A run that is `lost` has not ended, but has long given no sign of life. */
  constructor(data, graph, lost) {
    this.lost = lost;
    this.data = data;
    this.graph = graph;
    this.ended = !data.runningNodes;
    this.running = new Set(data.runningNodes);
    this.metrics = data.metrics ?? {};
    this.nodes = new Map(data.nodes.map((node) => [node.id, node]));
    this.members = Map.groupBy(graph.nodes.keys(), (id) => graph.boxOf(id));
    this.slowest = data.nodes.filter((node) => node.durationMs).sort((a, b) => b.durationMs - a.durationMs)[0]?.id;
  }

  /** The figures of a box. For a closed instance, they are those of all nodes in it. */
  figures(box) {
    const ids = this.members.get(box);
    const nodes = ids.map((id) => this.nodes.get(id)).filter(Boolean);
    const metric = (name) => sum(ids.map((id) => this.metrics[`${id}:${name}`] ?? 0));
    return {
      state: this.#state(ids, nodes),
      rejected: sum(nodes.map((node) => node.rejected)),
      caught: this.nodes.get(box)?.caught || metric("caught"),
      violations: metric("violations"),
      milliseconds: sum(nodes.map((node) => node.durationMs)),
      slowest: ids.includes(this.slowest),
    };
  }

  decorate(card, box) {
    const { rejectsOf } = this.graph.nodes.get(box);
    const { state, rejected, caught, violations, milliseconds, slowest } = this.figures(rejectsOf ?? box);
    const counts = card.querySelector(".counts");
    if (rejectsOf) {
      card.dataset.state = state === "running" ? "waiting" : this.nodes.has(rejectsOf) ? "done" : state;
      counts.replaceChildren(html("span", this.nodes.has(rejectsOf) ? `${shortCount(rejected)} rejected` : ""));
      return;
    }
    const troubles = Object.entries({ rejected, caught, violations }).filter(([, number]) => number);
    const measured = state === "done" || state === "failed";
    card.dataset.state = state;
    counts.replaceChildren(
      html("span", measured && this.nodes.has(box) ? this.#flow(box) : state),
      html(slowest ? "span.time.slowest" : "span.time", measured && milliseconds && duration(milliseconds)),
      html("span.flags", ...troubles.map(([word, number]) => html("span.badge.warn", `${shortCount(number)} ${word}`))),
    );
  }

  summary() {
    const { status, nodes, error, durationMs } = this.data;
    const total = (field, kind) => sum(nodes.filter((node) => !kind || node.kind === kind).map((node) => node[field]));
    const totals = {
      read: total("extracted", "source"),
      written: total("written", "sink"),
      rejected: total("rejected"),
      caught: total("caught"),
    };
    const unended = this.lost ? html("span.badge.bad", "no sign of life") : html("span.badge.busy", "running");
    const health = this.metrics["result:health"];
    return [
      this.ended ? html(`span.badge.${TONES[status] ?? "bad"}`, status) : unended,
      health && html(`span.badge.${TONES[health] ?? "bad"}`, `delivery: ${health}`),
      ...Object.entries(totals).map(([word, number]) => html("span", html("b", count(number)), ` ${word}`)),
      this.ended && html("span", html("b", duration(durationMs))),
      this.ended && this.slowest && html("span", "slowest: ", html("b", this.slowest)),
      html("span.quiet.last", this.ended ? this.#origin() : [...this.running].join(", ")),
      error &&
        html("p.problem", html("b", `${error.type}${error.nodeId ? ` in ${error.nodeId}` : ""}: `), error.message),
      this.lost && html("p.problem", "The run has stopped writing its progress. It was probably killed."),
    ].filter(Boolean);
  }

  details(box) {
    const node = this.nodes.get(box);
    if (!node) return [];
    const { state, rejected, caught, milliseconds, slowest } = this.figures(box);
    const metrics = Object.entries(this.metrics)
      .filter(([key]) => key.startsWith(`${box}:`) && !/:(caught|extracted)$/.test(key))
      .map(([key, value]) => [key.slice(box.length + 1), value.toLocaleString("en")]);
    const { name, success, ...told } = this.data.nodeReports?.[box] ?? {};
    return [
      html("h4", "In this run"),
      facts([
        ["state", state !== "done" && state],
        ["in", count(node.extracted)],
        ["out", !this.graph.isClosed(box) && count(node.written)],
        ["caught", caught && count(caught)],
        ["rejected", rejected && count(rejected)],
        ...Object.entries(node.rejectedReasons).map(([reason, number]) => [reason, count(number)]),
        ...metrics,
        ["time", duration(milliseconds) + (slowest ? ", the slowest" : "")],
        ...Object.entries(told).map(([key, value]) => [key, JSON.stringify(value)]),
      ]),
      ...(node.kind === "try-catch" ? caughtErrors(node.caughtErrors, caught) : []),
    ];
  }

  #state(ids, nodes) {
    if (ids.includes(this.data.error?.nodeId)) return "failed";
    if (ids.some((id) => this.running.has(id))) return this.lost ? "not completed" : "running";
    if (nodes.length > 0 && ids.every((id) => this.#isDone(id))) return "done";
    return this.ended || this.lost ? "not completed" : "waiting";
  }

  #isDone(id) {
    return Boolean(this.graph.nodes.get(id).rejectsOf ?? this.nodes.get(id)?.finishedAt);
  }

  #flow(box) {
    const { kind, extracted, written } = this.nodes.get(box);
    if (this.graph.isClosed(box)) return `${shortCount(extracted)} in`;
    if (this.graph.nodes.get(box).onlyChecks) return `${shortCount(extracted)} checked`;
    if (kind === "source") return `${shortCount(extracted)} read`;
    return kind === "sink" ? `${shortCount(written)} written` : `${shortCount(extracted)} → ${shortCount(written)}`;
  }

  #origin() {
    const { startedAt, env, params } = this.data;
    const given = Object.entries(params).filter(([, value]) => value !== null);
    const spelt = given.map(([name, value]) => `${name}=${JSON.stringify(value)}`);
    return [`${startedAt.slice(0, 16).replace("T", " ")} UTC`, env, ...spelt].join(" · ");
  }
}

/** Why a run may not be of the plan on this page, if anything says so. */
function signOfAnotherPlan(data, plan) {
  const lacking = (ours, theirs) => [...ours].filter((each) => !theirs.has(each)).join(", ");
  const edges = (list) => new Set(list.map(({ from, to }) => `${from} → ${to}`));
  const [ranNodes, planNodes] = [new Set(data.nodes.map((node) => node.id)), new Set(plan.reported.nodes)];
  const isWhole = data.edges && data.nodes.length > 0;
  const differences = [
    ["had", lacking(ranNodes, planNodes)],
    ["lacked", isWhole && lacking(planNodes, ranNodes)],
    ["had the edge", isWhole && lacking(edges(data.edges), edges(plan.reported.edges))],
    ["lacked the edge", isWhole && lacking(edges(plan.reported.edges), edges(data.edges))],
  ];
  const [verb, what] = differences.find(([, found]) => found) ?? [];
  if (what) return `This run is of another version, which ${verb} ${what}.`;
  if (data.startedAt?.slice(0, 10) < plan.newest?.date) {
    return `This run is older than version ${plan.newest.version} of ${plan.newest.date}, which the page shows.`;
  }
  if (data.runId === plan.run?.runId && plan.editedSinceRun) {
    return `${plan.editedSinceRun} was changed after this run, so the run may be of another version.`;
  }
  return null;
}

/** JSON with room to wrap. It is not parsed, which would round large numbers. */
const spaced = (json) => json.replace(/"(?:[^"\\]|\\.)*"|([,:]) ?/g, (token, mark) => (mark ? `${mark} ` : token));

function caughtErrors(errors, caught) {
  const entries = errors.map(({ type, message, nodeId, context, raw }) =>
    html(
      "li",
      html("div", html("b", type), " in ", html("code", nodeId)),
      html("div", message),
      context &&
        facts([
          ["record", context.recordId],
          ["from", context.derivedFrom?.join(", ")],
        ]),
      raw && html("pre", spaced(raw)),
    ),
  );
  return [
    html("h4", `Caught errors (${count(caught)})`),
    html("ol.caught", entries),
    html("p.quiet", caught > errors.length && `The report lists the first ${errors.length}.`),
  ];
}
