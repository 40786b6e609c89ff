"""Public corpora: where they are, and how they are laid out."""
