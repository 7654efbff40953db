"""What spans mean, defined once for every topic: host activity, steps, collectives and clocks."""
