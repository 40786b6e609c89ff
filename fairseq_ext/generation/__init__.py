"""Fits fairseq's SequenceGenerator to our models: their ensembles, openings and search."""
