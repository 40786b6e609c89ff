"""Draws the views and the comparisons."""
