"""What `record` costs real trainings, and how true its samples are."""
