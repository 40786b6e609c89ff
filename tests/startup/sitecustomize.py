"""Python runs this at the start of each process that a test spawns."""

from forking import hand_over
from hasten import hasten

hand_over()
hasten()
