"""Search, sampling and ensembles, in plain torch."""
