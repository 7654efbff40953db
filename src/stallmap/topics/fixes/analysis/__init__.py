"""Which fixes to try, in which order to run them, and what the runs show."""
