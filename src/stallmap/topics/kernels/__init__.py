"""Totals of kernels and operators, and what they show without a timeline."""

from stallmap.model.topic import Topic

TOPIC = Topic(
    derived={"ops": "analysis.op_totals:derived_ops"},
    reducer="analysis.op_totals:total_ops",
    findings="findings:findings",
    sections="section:sections",
)
