"""Finds the files of each pair and split."""
