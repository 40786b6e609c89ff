"""Scores a model on held-out text."""
