"""Opening, saving, restoring and converting checkpoints: the only code that knows their layout."""

import fairseq  # noqa: F401  (first, as it triggers the registration that imports this package)
