"""A report in a few words, for logs."""

from etl_defs.report.model import GraphRunReport, NodeReport


def node_line(node: NodeReport) -> str:
    rejected = f", {node.rejected:,} rejected" if node.rejected else ""
    return f"{node.id}: {node.extracted:,} in, {node.written:,} out{rejected}, {node.duration_ms / 1000:.2f} s"


def health_of(report: GraphRunReport) -> str:
    """`ok`, `warning`, `blocked` or `failed`. A delivery can be blocked although its run was a success."""
    if not report.ok:
        return "failed"
    return delivery_health(report) or ("warning" if report.status == "partial" else "ok")


def delivery_health(report: GraphRunReport) -> str | None:
    health = report.metrics.get("result:health")
    return str(health) if health in ("ok", "warning", "blocked") else None


def closing_line(report: GraphRunReport) -> str:
    health = f" health={delivery_health(report)}" if delivery_health(report) else ""
    counts = (
        f"{report.pipeline} status={report.status}{health} extracted={report.extracted} written={report.written} "
        f"rejected={report.rejected} caught={report.caught} seconds={report.duration_ms / 1000:.2f}"
    )
    if not report.error:
        return f"pipeline.completed {counts}"
    place = f" in {report.error.node_id}" if report.error.node_id else ""
    return f"pipeline.failed {counts} {report.error.type}{place}: {' '.join(report.error.message.split())}"


def node_table(report: GraphRunReport) -> str:
    """In Markdown. A record is counted as caught where it failed, so that each row adds up."""
    lines = ["| node | in | out | rejected | caught | filtered | ms | |", "|---|--:|--:|--:|--:|--:|--:|---|"]
    for node in report.nodes:
        caught, filtered = (report.metrics.get(f"{node.id}:{name}", 0) for name in ("caught", "filtered"))
        counts = " | ".join(map(str, (node.extracted, node.written, node.rejected, caught, filtered)))
        lines.append(f"| `{node.id}` | {counts} | {node.duration_ms:g} | {_remark(report, node, caught, filtered)} |")
    return "\n".join(lines)


def _remark(report: GraphRunReport, node: NodeReport, *others: object) -> str:
    if report.error and report.error.node_id == node.id:
        return "**failed**"
    if not node.finished_at:
        return "stopped" if node.started_at else "did not run"
    if node.kind == "join":
        return "*in* counts both inputs"
    if node.caught:
        return f"got {node.caught} from the nodes below"
    accounted = node.written + node.rejected + sum(count for count in others if isinstance(count, int))
    return "" if accounted == node.extracted else "makes new rows"
