"""Whether a busy GPU is busy well."""

from stallmap.model.topic import Topic

TOPIC = Topic()
