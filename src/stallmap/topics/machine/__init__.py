"""CPU, memory, disk and network during a recording, and what the recording cost."""

from stallmap.model.topic import Topic

TOPIC = Topic(notices="findings:notices", sections="section:sections")
