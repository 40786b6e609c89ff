"""Exports a model of any task as it is, less the optimiser: with plain weights, or compact."""

from collections.abc import Mapping
from pathlib import Path

import torch

from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.checkpoints.saving import save_with_flags_of
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.errors import UserError
from fairseq_ext.formats import exported
from fairseq_ext.formats.exported import ExportManifest
from fairseq_ext.methods.generated import generators_of
from fairseq_ext.methods.lca.weights import Weights
from fairseq_ext.serving.export.precision import rounded

_TOLERANCE = 1e-5


def write_whole(
    trained: TrainedModel,
    checkpoint: Checkpoint,
    folder: Path,
    manifest: ExportManifest,
    changed_flags: Mapping[str, object] | None = None,
) -> None:
    """Write `trained` under the flags of `checkpoint`; compact, if its weights are generated."""
    weights = rounded(trained.model.state_dict(), manifest.get("dtype"))
    generators = generators_of(trained.model)
    if "dtype" in manifest:  # so that the check below compares like with like
        trained.model.load_state_dict(dict(weights))
    for name, generator in generators.items():
        plain = {key: tensor for key, tensor in weights.items() if not key.startswith(f"{name}.")}
        weights = plain | generator.compact_state(f"{name}.")
    manifest["task"], manifest["compact"] = trained.description.task, bool(generators)
    exported.write_vocabulary(folder, trained.description)
    path = folder / exported.CHECKPOINT
    save_with_flags_of(checkpoint, path, trained.description, weights, changed_flags)
    written = TrainedModel.from_checkpoint(Checkpoint(path))
    expected, actual = (Weights(each.model).read() for each in (trained, written))
    for name, tensor in expected.items():
        if not torch.allclose(tensor, actual[name], _TOLERANCE, _TOLERANCE):
            raise UserError(f"{name} is not finite or does not load back; nothing was written")
