"""Measures the loss on batches of its own, for any method, and leaves training undisturbed."""
