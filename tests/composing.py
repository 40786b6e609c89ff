"""Spares a process that runs many commands from composing all of fairseq's defaults for each.

Hydra takes half a second to do that, which is longer than most tests train. So a configuration is
kept for each set of keys, and Hydra's own code sets just the values that differ from its last use.
fairseq copies the result at once, so no command sees another's.
"""

import contextlib
from importlib.metadata import version

_KEPT = {}


def compose_once():
    if version("hydra-core").startswith("1.0."):
        from fairseq.dataclass import utils

        utils.compose = compose_from_kept


def compose_from_kept(name, overrides, strict):
    from hydra._internal.config_loader_impl import ConfigLoaderImpl
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException
    from hydra.experimental import compose

    # A line such as task=translation chooses defaults, and one such as task.data=bin sets a value.
    keys = tuple(key if "." in (key := line.partition("=")[0]) else line for line in overrides)
    config, before = _KEPT.pop(keys, (None, ()))
    if config is not None:
        with contextlib.suppress(HydraException):  # composing anew will word the refusal
            lines = [line for line in overrides if line not in before]
            changes = OverridesParser.create().parse_overrides(lines)
            if not any(change.is_sweep_override() for change in changes):
                ConfigLoaderImpl._apply_overrides_to_config(changes, config)
                _KEPT[keys] = config, set(overrides)
                return config
    _KEPT[keys] = compose(name, overrides=overrides, strict=strict), set(overrides)
    return _KEPT[keys][0]
