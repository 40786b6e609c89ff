"""Quality against speed and size, at each depth of one model."""
