"""Scores, and views of what a model learned."""
