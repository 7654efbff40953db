"""`try`: run a script briefly with each fix applied, and measure what it gains."""

from stallmap.model.topic import Topic

TOPIC = Topic(sections="section:pointers", commands={"try": "command:command"})
