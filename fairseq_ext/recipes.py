"""Turns the Hydra configs in ``configs/`` into flags, without importing fairseq."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from fairseq_ext.errors import UserError
from fairseq_ext_repairs.python import find_module

COMMANDS = ("prepare", "train", "export", "evaluate")

_NAMED_BY = {"model": "arch"}
_NOT_FOR_TRAINING = ("bpe", "generation")


def config_folder() -> Path:
    """Inside the package when it came from a wheel, and beside it in a checkout."""
    package = Path(__file__).parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def compose(config: str, overrides: Sequence[str] = ()) -> dict[str, Any]:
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


def command_flags(config: dict[str, Any], command: str) -> list[str]:
    """Return the flags that `config` gives ``fairseq-train``, or another of the `COMMANDS`."""
    if command == "train":
        sections = (item for item in config.items() if item[0] not in _NOT_FOR_TRAINING)
        return [word for name, section in sections for word in _flags(section, name)]
    if command == "export":
        kept = config.get("checkpoint", {}).get("keep_interval_updates", 0)
        return ["--last", str(kept)] if kept > 0 else []
    if command not in COMMANDS:
        raise UserError(f"--for is one of {', '.join(COMMANDS)}, not {command}")
    return list(_flags(config.get("bpe" if command == "prepare" else "generation", {})))


def _flags(section: dict[str, Any], name: str = "") -> Iterator[str]:
    for key, value in section.items():
        if value is None or value is False or value == "???":
            continue
        if key != "data":
            yield "--" + (_NAMED_BY.get(name, name) if key == "_name" else key).replace("_", "-")
        if value is not True:
            yield ",".join(map(str, value)) if isinstance(value, list) else str(value)
