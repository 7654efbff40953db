"""What users call on any input. `stallmap/__init__.pyi` lists the public names."""
