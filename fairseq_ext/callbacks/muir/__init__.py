"""``--muir``: a model's layers draw their weights from one pool."""
