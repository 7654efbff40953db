"""A brief run of the script for `try`: sheltered, with fixes applied, timed, and then stopped."""
