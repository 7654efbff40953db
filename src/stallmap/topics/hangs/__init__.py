"""Which rank hung the job, and where."""

from stallmap.model.topic import Topic

TOPIC = Topic()
