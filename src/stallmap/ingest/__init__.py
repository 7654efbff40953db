"""From paths to a `Profile`: formats, which process reads each file, runs, and the cache."""
