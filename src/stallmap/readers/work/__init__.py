"""What operators had to do and what a device can do, which readers turn into `work`.

Worker processes import `cost`, so this package imports nothing at the top.
"""
