"""The one Transformer, in plain torch."""
