"""What is wrong with a recording, what that hides, and how to record it better."""

from stallmap.model.topic import Topic

TOPIC = Topic(
    notices="findings:notices",
)
