"""Sets systems side by side."""
