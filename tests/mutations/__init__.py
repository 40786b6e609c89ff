"""Faults that are put into the methods on purpose, to see that a test catches each."""
