"""``--lca``: Loss Change Allocation during training."""
