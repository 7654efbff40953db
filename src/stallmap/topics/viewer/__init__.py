"""The interactive timeline."""

from stallmap.model.topic import Topic

TOPIC = Topic(sections="section:sections")
