"""Ranks and cuts the layers, heads, units and words of a Transformer, in plain torch."""
