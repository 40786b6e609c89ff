"""Learns or reads a vocabulary, and writes text in it."""
