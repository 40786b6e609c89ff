"""``--freeze-embeddings`` and ``--freeze-params``."""
