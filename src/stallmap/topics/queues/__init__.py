"""An input pipeline's slow operator, found from its queues."""

from stallmap.model.topic import Format, Topic

SIGNS = ("batch_fetch", "host_queue_size", "device_queue_size", "stage_cpu_user")
"""Gauges that only an input pipeline has."""
TOPIC = Topic(
    formats=(Format("mindspore", "MindSpore pipeline profiles", "reader"),),
    tables={"stages": "schema:SCHEMA"},
    may_apply=lambda profile: profile.holds("stages") or profile.has_gauge(*SIGNS),
    findings="findings:findings",
    sections="section:sections",
    notices="findings:notices",
    compared_as="measures:KIND",
    commands={"queues": "command:command"},
)
