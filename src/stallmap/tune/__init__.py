"""Profile a preprocessing pipeline, store its best split as shards and load them."""

from stallmap.model.topic import Topic

TOPIC = Topic(
    commands={"tune": "command:command"},
)
