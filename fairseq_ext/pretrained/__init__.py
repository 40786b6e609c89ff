"""Models that others trained: how each family maps to our one Transformer, and back."""
