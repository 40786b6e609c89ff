"""The callbacks' flags that are also keys of our tasks, as in ``task.lca=true`` under Hydra."""

from dataclasses import dataclass

from fairseq_ext.callbacks.depth.flags import DecodingFlags
from fairseq_ext.callbacks.freezing.callback import FreezingFlags
from fairseq_ext.callbacks.gradients.callback import GradientFlags
from fairseq_ext.callbacks.lca.flags import LcaFlags
from fairseq_ext.callbacks.muir.flags import MuirFlags
from fairseq_ext.models.flags import option


@dataclass
class CallbackConfig(DecodingFlags, MuirFlags, FreezingFlags, LcaFlags, GradientFlags):
    """A new method needs no place here: on any task, its flags are keys of ``callbacks``."""

    accept_changes: bool = option(False, "resume although the run's data or settings have changed")
