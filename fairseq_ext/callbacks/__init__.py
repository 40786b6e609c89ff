"""How a method takes part in training: its flags, checks, set-up, restoring and hooks."""

import fairseq  # noqa: F401  (first, as it triggers the registration that imports this package)

from fairseq_ext.callbacks.base import Callback, register_callback
from fairseq_ext.callbacks.context import Origin, Settings, Training
from fairseq_ext.models.flags import option

__all__ = ["Callback", "Origin", "Settings", "Training", "option", "register_callback"]
