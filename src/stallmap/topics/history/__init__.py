"""A whole run, from the step times in its log."""

from stallmap.model.topic import Topic

TOPIC = Topic()
