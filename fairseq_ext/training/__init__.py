"""The runner that attaches callbacks to any task, and the workarounds for fairseq's trainer."""

import fairseq  # noqa: F401  (first, as it triggers the registration that imports this package)
