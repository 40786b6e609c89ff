"""Python runs this at the start of each process that a test spawns."""

from hasten import hasten

hasten()
