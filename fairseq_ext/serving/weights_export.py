"""Exports a model of any task as it is, less the optimiser: with plain weights, or compact."""

from pathlib import Path
from typing import Any

import torch

from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.checkpoints.saving import write_state
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.errors import UserError
from fairseq_ext.formats import exported
from fairseq_ext.formats.folders import replacing, write_manifest
from fairseq_ext.methods.lca.weights import Weights
from fairseq_ext.methods.muir.compact import pack
from fairseq_ext.models.sharing import pool_of
from fairseq_ext.serving.card import weights_card

_TOLERANCE = 1e-5


def export_weights(
    trained: TrainedModel, checkpoint: Checkpoint, out: Path, manifest: dict[str, Any]
) -> dict[str, Any]:
    """`checkpoint` gives the training flags. A model that still has its pool is written compact."""
    weights, pool = trained.model.state_dict(), pool_of(trained.model)
    if pool is not None:
        plain = {key: tensor for key, tensor in weights.items() if not key.startswith("muir.")}
        weights = plain | pack(pool, "muir.")
    state = {
        **{key: checkpoint.state[key] for key in ("cfg", "optimizer_history")},
        "model": weights,
        "task_state": trained.description.to_state(),
        "extra_state": {"train_iterator": {"epoch": 1}},
    }
    manifest |= {"task": trained.description.task, "compact": pool is not None}
    with replacing(out, exported.MANIFEST, exported.VERSION) as folder:
        exported.write_vocabulary(folder, trained.description)
        write_state(folder / exported.CHECKPOINT, state)
        written = TrainedModel.from_checkpoint(Checkpoint(folder / exported.CHECKPOINT))
        expected, actual = (Weights(each.model).read() for each in (trained, written))
        for name, tensor in expected.items():
            if not torch.allclose(tensor, actual[name], _TOLERANCE, _TOLERANCE):
                raise UserError(f"{name} is not finite or does not load back; nothing was written")
        (folder / exported.CARD).write_text(weights_card(manifest), encoding="utf-8")
        write_manifest(folder / exported.MANIFEST, exported.VERSION, manifest)
    return manifest
