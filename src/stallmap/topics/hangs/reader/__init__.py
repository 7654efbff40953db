"""Readers of flight-recorder dumps, of stacks saved in a stall, and of timeouts in logs."""
