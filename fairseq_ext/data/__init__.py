"""Dictionaries and datasets as fairseq takes them."""

import fairseq  # noqa: F401  (first, as it triggers the registration that imports this package)
