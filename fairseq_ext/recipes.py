"""Turns the Hydra configs in ``configs/`` into flags, without importing fairseq."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from fairseq_ext.errors import UserError
from fairseq_ext_repairs.python import find_module

COMMANDS = ("prepare", "train", "export", "evaluate")
PRECISIONS = ("fp32", "fp16", "bf16", "amp")

Config = dict[str, dict[str, Any]]
"""A composed Hydra config has the values of each section by their names."""

_NAMED_BY = {"model": "arch"}
_NOT_FOR_TRAINING = ("bpe", "generation")


def config_folder() -> Path:
    """Inside the package when it came from a wheel, and beside it in a checkout."""
    package = Path(__file__).parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def compose(config: str, overrides: Sequence[str] = ()) -> Config:
    """`config` names one of ours, or is the path of a YAML file."""
    find_module(lambda: import_module("hydra"))
    import hydra
    from hydra.errors import HydraException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException
    from yaml import YAMLError

    path = Path(config) if config.endswith(".yaml") else config_folder() / f"{config}.yaml"
    if not path.is_file():
        known = sorted(each.stem for each in config_folder().glob("*.yaml") if each.stem != "base")
        raise UserError(f"there is no config {config}; there are {', '.join(known)}")
    api = hydra if hasattr(hydra, "compose") else import_module("hydra.experimental")
    try:
        with api.initialize_config_dir(config_dir=str(path.resolve().parent)):
            composed = api.compose(path.stem, list(overrides))
        sections: Any = OmegaConf.to_container(composed, resolve=True)
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise UserError(f"cannot compose {config}: {str(error).strip()}") from None
    for name, section in sections.items():
        if not isinstance(section, dict):
            raise UserError(
                f"{name} is no section of {config}; write overrides as section.key=value"
            )
    return sections


def on_gpus(config: Config, gpus: int) -> Config:
    """Spread an update of `config`, which is written for one worker, over so many.

    An update has ``gpus * update_freq * max_tokens`` tokens. ``update_freq`` falls first, and
    ``max_tokens`` takes up what does not divide, so that no batch grows.
    """
    if gpus < 1:
        raise UserError("--gpus must be at least 1; to train without a GPU, give --cpu")
    spread = _with(config, "distributed_training", distributed_world_size=gpus)
    if gpus == 1:
        return spread
    dataset, given = config.get("dataset", {}), config.get("optimization", {}).get("update_freq", 1)
    batches = given if isinstance(given, list) else [given]  # by epoch
    turns = [-(-each // gpus) for each in batches]
    spread = _with(spread, "optimization", update_freq=turns)
    if all(each % gpus == 0 for each in batches):
        return spread
    if not dataset.get("max_tokens") or dataset.get("batch_size") or len(batches) > 1:
        raise UserError(
            f"an update of this config cannot be split over {gpus} GPUs: set dataset.max_tokens "
            f"alone, or make optimization.update_freq a multiple of {gpus}"
        )
    return _with(
        spread,
        "dataset",
        max_tokens=round(dataset["max_tokens"] * batches[0] / (gpus * turns[0])),
        max_tokens_valid=dataset.get("max_tokens_valid") or dataset["max_tokens"],
    )


def in_precision(config: Config, precision: str) -> Config:
    if precision not in PRECISIONS:
        raise UserError(f"--precision is one of {', '.join(PRECISIONS)}, not {precision}")
    return _with(config, "common", **{name: name == precision for name in PRECISIONS[1:]})


def _with(config: Config, section: str, **values: object) -> Config:
    return config | {section: config.get(section, {}) | values}


def command_flags(config: Config, command: str) -> list[str]:
    """Return the flags that `config` gives ``fairseq-train``, or another of the `COMMANDS`."""
    if command == "train":
        sections = (item for item in config.items() if item[0] not in _NOT_FOR_TRAINING)
        return [word for name, section in sections for word in _flags(section, name)]
    if command == "export":
        saving = config.get("checkpoint", {})
        kept = max(saving.get(f"keep_{kind}", 0) for kind in ("interval_updates", "last_epochs"))
        return ["--last", str(kept)] if kept > 0 else []
    if command not in COMMANDS:
        raise UserError(f"--for is one of {', '.join(COMMANDS)}, not {command}")
    return list(_flags(config.get("bpe" if command == "prepare" else "generation", {})))


def _flags(section: dict[str, object], name: str = "") -> Iterator[str]:
    for key, value in section.items():
        if value is None or value is False or value == "???":
            continue
        if key != "data":
            yield "--" + (_NAMED_BY.get(name, name) if key == "_name" else key).replace("_", "-")
        if value is not True:
            yield ",".join(map(str, value)) if isinstance(value, list) else str(value)
