"""What changed between two inputs of a kind, beyond their noise."""

from stallmap.model.topic import Topic

TOPIC = Topic(
    commands={"compare": "command:command"},
)
