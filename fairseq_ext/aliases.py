"""Keeps the import paths of earlier releases working."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

from fairseq_ext_repairs.hooks import Run, watch

_ROOT = "fairseq_ext."

# An old module, and the modules that hold its names now. `module:Name` stands for a renamed name.
MOVED = {
    "analysis.comparison:RESAMPLES": "analysis.significance",
    "analysis.metrics": "formats.scoring",
    "analysis.report.run:Run": "analysis.report.run:RunFolder",
    "analysis.report.run:Sample": "analysis.report.run:SampleTranslation",
    "corpus.prepare": "corpus.reading corpus.summary",
    "corpus.sources": "corpus.raw_folder corpus.names",
    "corpus.tables": "corpus.readers.tables",
    "callbacks.freezing": "callbacks.freezing.callback callbacks.optimizers",
    "callbacks.gate_schedule": "callbacks.depth.callback",
    "callbacks.gradient_stats": "callbacks.gradients.callback",
    "callbacks.lca": "callbacks.lca.callback",
    "callbacks.lca_parts": "callbacks.lca.parts",
    "callbacks.masters": "callbacks.optimizers",
    "callbacks.muir": "callbacks.muir.callback",
    "callbacks.selection": "callbacks.builtin",
    "data.probes": "callbacks.probing.probes",
    "methods.muir.search:Search": "methods.muir.search:AlignmentSearch",
    "models.config": "models.flags callbacks.depth.flags",
    "models.sharing": "callbacks.muir.sharing",
    "tasks.checks": "callbacks.depth.checks",
    "tasks.example_config": "tasks.example",
    "tasks.language_config": "tasks.language_modeling",
    "tasks.multitask_config": "tasks.multitask",
    "data.checkpoints": "checkpoints.reading",
    "formats.lca_store:History": "formats.lca_store:LossRecord",
    "serving.averaging": "checkpoints.averaging",
    "serving.card": "serving.export.card",
    "serving.conversion": "checkpoints.conversion",
    "serving.ctranslate2_export": "serving.export.ctranslate2_format",
    "serving.ctranslate2_export:obstacles_to_ctranslate2": (
        "serving.export.ctranslate2_format:obstacles"
    ),
    "serving.engine:Search": "serving.engine:SearchSettings",
    "serving.models": "checkpoints.finding checkpoints.saving",
    "serving.pruning": "serving.export.pruning",
    "serving.pruning:Pruned": "serving.export.record:PlainModel",
    "serving.verification": "serving.export.verification",
    "serving.weights_export": "serving.export.whole",
    "tasks.allocator": "allocator",
    "tasks.fused_adam": "training.fused_adam",
    "tasks.generation": "models.ensemble data.subwords",
    "tasks.pair_losses": "training.pair_losses",
    "tasks.restoring": "checkpoints.restoring",
    "tasks.restoring:Weights": "checkpoints.trained:StateDict",
    "tasks.teacher": "criterions.teacher",
    "tasks.trained": "checkpoints.trained",
    "tasks.trained:Weights": "checkpoints.trained:StateDict",
    "tasks.validation": "training.bleu",
}


def install() -> None:
    """Supply the old modules that are gone, and the old names of those that remain."""
    sys.meta_path.append(_OldModules())
    for module in {key.partition(":")[0] for key in MOVED}:
        watch(_ROOT + module, partial(_add_old_names, module))


def submodule(package: str, name: str) -> ModuleType:
    """Import a submodule when it is first used, so that ``fairseq_ext.analysis.lca`` just works."""
    if name.startswith("_") or find_spec(f"{package}.{name}") is None:
        raise AttributeError(f"module '{package}' has no attribute '{name}'")
    return import_module(f"{package}.{name}")


def _add_old_names(old: str, run: Run) -> None:
    vars(run())["__getattr__"] = partial(_old_name, old)


def _old_name(old: str, name: str) -> object:
    places = MOVED.get(f"{old}:{name}") or MOVED.get(old, "")
    for place in () if name.startswith("__") else places.split():
        module, _, renamed = place.partition(":")
        names = vars(import_module(_ROOT + module))
        if (renamed or name) in names:
            return names[renamed or name]
    raise AttributeError(f"module '{_ROOT}{old}' has no attribute '{name}'")


class _OldModules:
    """Python asks this finder last, so it only ever supplies a module whose file is gone."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_old = name.startswith(_ROOT) and name.removeprefix(_ROOT) in MOVED
        return ModuleSpec(name, self) if is_old else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """A module that moved whole is the new one itself, so that patching either patches both."""
        first, *others = MOVED[module.__name__.removeprefix(_ROOT)].split()
        if not others:
            new = sys.modules[module.__name__] = import_module(_ROOT + first)
            vars(new).setdefault("__getattr__", partial(_old_name, module.__name__[len(_ROOT) :]))
