"""Training losses."""

import fairseq  # noqa: F401  (first, as it triggers the registration that imports this package)
