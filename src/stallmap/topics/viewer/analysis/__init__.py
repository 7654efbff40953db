"""What the timeline draws of a rank, and what it says of a span."""
