"""Public corpora, each in the layout in which it is published."""
