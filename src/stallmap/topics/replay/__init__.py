"""Replay a run from its dependencies, then again with each cause of slowness removed."""

from stallmap.model.topic import Topic

TOPIC = Topic(
    reducer="graph.rank_graph:rank_graph",
    findings="findings:findings",
    sections="section:sections",
    notices="findings:notices",
    report_keys={"replays": "summary:summaries"},
)
