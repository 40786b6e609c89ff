"""Shows what a model learned."""
