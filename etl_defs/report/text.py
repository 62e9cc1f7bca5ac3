"""A report in a few words, for logs."""

from etl_defs.report.model import GraphRunReport, NodeReport


def node_line(node: NodeReport) -> str:
    rejected = f", {node.rejected:,} rejected" if node.rejected else ""
    return f"{node.id}: {node.extracted:,} in, {node.written:,} out{rejected}, {node.duration_ms / 1000:.2f} s"


def closing_line(report: GraphRunReport) -> str:
    counts = (
        f"{report.pipeline} status={report.status} extracted={report.extracted} written={report.written} "
        f"rejected={report.rejected} caught={report.caught} seconds={report.duration_ms / 1000:.2f}"
    )
    if not report.error:
        return f"pipeline.completed {counts}"
    place = f" in {report.error.node_id}" if report.error.node_id else ""
    return f"pipeline.failed {counts} {report.error.type}{place}: {' '.join(report.error.message.split())}"


def node_table(report: GraphRunReport) -> str:
    """In Markdown."""
    rows = (
        f"| `{node.id}` | {node.extracted} | {node.written} | {node.rejected} | {node.caught} | {node.duration_ms:g} |"
        for node in report.nodes
    )
    return "\n".join(["| node | in | out | rejected | caught | ms |", "|---|--:|--:|--:|--:|--:|", *rows])
