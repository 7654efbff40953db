"""The part of `record` and `try` that runs inside the training process.

That process may have an older Python and no stallmap. So these modules keep to Python 3.8 at run
time, and import only the standard library, torch and each other, by relative imports.
"""
