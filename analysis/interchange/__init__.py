"""Is a variable carried by a few directions, and does the model use those that a probe finds?"""
