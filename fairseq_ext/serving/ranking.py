"""Ranks the layers of a stack without gates, on the validation set of a data-bin."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from fairseq.data import FairseqDataset
from omegaconf import OmegaConf

from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.data.pairs import PairsDataset, load_bitext
from fairseq_ext.data.spaced import sample_batches
from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import DataBin, TextBin
from fairseq_ext.formats.description import TRANSLATION
from fairseq_ext.surgery.ranking import rank_greedily
from fairseq_ext.tasks.language_modeling import ExtLanguageModelingTask
from fairseq_ext.text.languages import Pair


def rank_layers(
    trained: TrainedModel,
    data_bins: Iterable[Path],
    name: str,
    least: int = 1,
    task_flags: Mapping[str, object] | None = None,
) -> list[int]:
    """List the layers of the stack `name`, the most missed first, for all pairs together.

    The validation set comes from the first of `data_bins` that exists. The search stops when
    `least` layers are left, so those come in no particular order. A language model needs the
    `task_flags` of its training, which say how text is cut into blocks.
    """
    folder = next((each for each in data_bins if each.is_dir()), None)
    if folder and trained.description.task == TRANSLATION:
        text = _sentences(trained, DataBin(folder))
    elif folder and task_flags and isinstance(trained.task, ExtLanguageModelingTask):
        text = _blocks(trained, folder, task_flags)
    else:
        raise UserError(
            f"the {name} was trained with neither gates nor LayerDrop, so its layers must be "
            "ranked on a validation set. Give fairseq-ext export the data-bin "
            "with --data, or the layers with --keep-layers"
        )
    if text is None or not (batches := sample_batches(text, trained.model.max_positions())):
        raise UserError(f"{folder} has no validation set for this model's pairs to rank on")
    return rank_greedily(trained.model, name, batches, least)


def _blocks(
    trained: TrainedModel, folder: Path, task_flags: Mapping[str, object]
) -> FairseqDataset:
    cfg = OmegaConf.create({**task_flags, "data": str(folder)})
    task = type(trained.task)(cfg, trained.description)
    task.model_reads_pairs = True
    # A converted model names no language, and takes any.
    task.pairs = task.pairs or [Pair(language, language) for language in TextBin(folder).languages]
    return task.probe_dataset("valid")


def _sentences(trained: TrainedModel, data: DataBin) -> FairseqDataset | None:
    description, dictionaries = trained.description, trained.task.dictionaries
    pairs = [p for p in description.pairs_among(data.pairs) if {p, p.reversed()} & set(data.pairs)]
    bitexts = [load_bitext(data.folder, "valid", pair, dictionaries) for pair in sorted(pairs)]
    if not (bitexts := [each for each in bitexts if each.target is not None]):
        return None
    origin = data.folder, "valid"
    return PairsDataset(
        bitexts, description, dictionaries, origin=origin, temperature=None, tell_model=True
    )
