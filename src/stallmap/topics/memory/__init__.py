"""What filled the GPU's memory."""

from stallmap.model.topic import Topic

TOPIC = Topic()
