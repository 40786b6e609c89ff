"""``--prune-by-lca``: removes heads and feed-forward units during training."""
