"""Collectives: their counts, sizes, times and bandwidth."""

from stallmap.model.topic import Topic

TOPIC = Topic(
    reducer="analysis.balance:by_label",
    may_apply=lambda profile: profile.holds("collectives"),
    findings="findings:findings",
    sections="section:sections",
    notices="findings:notices",
    compared_as="measures:KIND",
    commands={"comms": "command:command"},
)
