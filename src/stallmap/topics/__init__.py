"""One folder a topic. Each declares a `Topic` (model/topic.py), and has its line here."""

TOPICS = (
    "stallmap.readers",
    "stallmap.topics.health",
    "stallmap.topics.fixes",
    "stallmap.topics.hangs",
    "stallmap.topics.history",
    "stallmap.topics.replay",
    "stallmap.topics.breakdown",
    "stallmap.topics.efficiency",
    "stallmap.topics.memory",
    "stallmap.topics.comms",
    "stallmap.topics.strategies",
    "stallmap.topics.queues",
    "stallmap.topics.timings",
    "stallmap.topics.features",
    "stallmap.topics.viewer",
    "stallmap.topics.kernels",
    "stallmap.topics.machine",
    "stallmap.topics.compare",
    "stallmap.tune",
)
"""In page order."""
