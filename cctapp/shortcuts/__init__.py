"""Finds what marks a class and is not the object, and takes it out of the training photos."""
