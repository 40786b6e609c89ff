"""From text as people write it to the tidy sentences that a model knows, and back."""
