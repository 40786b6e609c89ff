"""Fits fairseq's SequenceGenerator to our models: their ensembles, openings and search."""

import fairseq  # noqa: F401  (first, as it triggers the registration that imports this package)
