"""Preprocessing strategies, ranked from their trials."""

from stallmap.model.topic import Format, Topic

TOPIC = Topic(
    formats=(Format("presto", "PRESTO run and activity tables", "reader"),),
    tables={"trials": "schema:SCHEMA"},
    may_apply=lambda profile: profile.holds("trials") or profile.counters["trial"].count() > 0,
    findings="findings:findings",
    sections="section:sections",
    notices="findings:notices",
    compared_as="measures:KIND",
    commands={"strategies": "command:command"},
)
