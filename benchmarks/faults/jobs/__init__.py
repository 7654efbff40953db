"""Ordinary training scripts that know nothing of stallmap. Each has faults that a word turns on."""
