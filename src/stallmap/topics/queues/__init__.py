"""An input pipeline's slow operator, found from its queues."""

from stallmap.model.topic import Format, Topic

TOPIC = Topic(
    formats=(Format("mindspore", "MindSpore pipeline profiles", "reader"),),
    tables={"stages": "schema:SCHEMA"},
    findings="findings:findings",
    sections="section:sections",
    notices="findings:notices",
    compared_as="measures:KIND",
    commands={"queues": "command:command"},
)
