"""Totals by name, from spans or from a summary."""
