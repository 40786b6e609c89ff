"""Repairs to how the commands find plugins, read Hydra configs and report errors."""

import functools
import sys
from argparse import Namespace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_ext_repairs.hooks import Run

if TYPE_CHECKING:
    from omegaconf import DictConfig


def user_dir_by_import(run: Run) -> None:
    """Find ``--user-dir NAME`` where Python would import it, and under any spelling of its path.

    fairseq looks only in the working folder and beside itself, and compares paths as strings.
    """
    utils = run()
    import_user_module = utils.import_user_module

    @functools.wraps(import_user_module)
    def import_from_anywhere(args: object) -> None:
        user_dir = getattr(args, "user_dir", None)
        import_user_module(Namespace(user_dir=user_dir and _locate(user_dir)))

    vars(utils)["import_user_module"] = import_from_anywhere


def _locate(user_dir: str) -> str:
    given = Path(user_dir)
    spec = find_spec(given.name) if given.name.isidentifier() else None
    if spec is None or spec.origin is None or not spec.submodule_search_locations:
        return user_dir
    importable = spec.submodule_search_locations[0]
    if not (given / "__init__.py").exists():
        return importable if len(given.parts) == 1 else user_dir
    # A second copy, such as a checkout beside its installed wheel, cannot replace a loaded one.
    loaded_here = given.name in sys.modules and len(given.parts) == 1
    return importable if loaded_here or given.samefile(importable) else user_dir


def replace_unk_alone(run: Run) -> None:
    """``--replace-unk`` without a dictionary of words looks for a file called ``@@ ``."""
    utils = run()
    load = utils.load_align_dict
    vars(utils)["load_align_dict"] = lambda given: load("" if given == "@@ " else given)


def hydra_errors(run: Run) -> None:
    """hydra 1.0 reports errors with a ``print_exception(etype=...)`` that Python 3.10 removed."""
    run()
    if not sys.modules["hydra"].__version__.startswith("1.0."):
        return

    def report(value: BaseException, **_: object) -> None:
        sys.excepthook(type(value), value, value.__traceback__)

    vars(import_module("hydra._internal.utils"))["print_exception"] = report


def hydra_flag_models(run: Run) -> None:
    """Under Hydra, give models that are configured by flags the Namespace that they expect.

    They ask ``getattr(args, name, default)``, and omegaconf 2.0 answers None for a missing key.
    """
    initialize = run()
    add_defaults = initialize.add_defaults

    @functools.wraps(add_defaults)
    def add_defaults_and_flags(cfg: "DictConfig") -> None:
        from fairseq import models
        from fairseq.dataclass.utils import omegaconf_no_object_check
        from omegaconf import DictConfig, OmegaConf

        add_defaults(cfg)
        if not isinstance(cfg.model, DictConfig):
            return
        arch = cfg.model.get("_name")
        model_name = models.ARCH_MODEL_NAME_REGISTRY.get(arch)
        if model_name is not None and model_name not in models.MODEL_DATACLASS_REGISTRY:
            settings: Any = OmegaConf.to_container(cfg.model, resolve=True)
            with omegaconf_no_object_check():
                cfg.model = Namespace(**{**settings, "arch": arch})

    vars(initialize)["add_defaults"] = add_defaults_and_flags


def fresh_run_state(run: Run) -> None:
    """Under ``--multirun``, a run would inherit the last one's best score and TensorBoard files."""
    train = run()
    main = train.main

    @functools.wraps(main)
    def main_afresh(cfg: "DictConfig") -> object:
        for function in (train.checkpoint_utils.save_checkpoint, train.should_stop_early):
            vars(function).pop("best", None)
        train.progress_bar._close_writers()
        train.progress_bar._tensorboard_writers.clear()
        return main(cfg)

    vars(train)["main"] = main_afresh
