"""Readers of memory snapshots, and of out-of-memory messages in logs."""
