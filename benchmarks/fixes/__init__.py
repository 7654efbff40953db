"""`try` on the fault lab: are its gains those of the hand-fixed twins?"""
