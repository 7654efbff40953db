"""Where a step's time goes."""

from stallmap.model.topic import Topic

TOPIC = Topic(sections="section:sections")
