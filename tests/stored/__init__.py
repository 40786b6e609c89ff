"""Samples of each stored format, as earlier releases wrote them."""
