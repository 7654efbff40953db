"""CPU, memory, disk and network during a recording."""

from stallmap.model.topic import Topic

TOPIC = Topic(sections="section:sections")
