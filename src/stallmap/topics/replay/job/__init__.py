"""The graphs of all ranks as one, which is replayed."""
