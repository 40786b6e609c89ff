"""Structured pruning: which attention heads and feed-forward units go, and when."""
