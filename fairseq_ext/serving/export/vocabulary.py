"""Decides which pairs an export serves, and cuts its vocabulary to them."""

import logging
from pathlib import Path

from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.checkpoints.vocabulary import cut_tables
from fairseq_ext.data.trimming import require_trimmable, trim_vocabulary
from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import DataBin, TextBin
from fairseq_ext.formats.description import TRANSLATION
from fairseq_ext.models.base import gates_by
from fairseq_ext.serving.export.options import ExportOptions
from fairseq_ext.text.languages import Pair, list_pairs

logger = logging.getLogger(__name__)


def choose_pairs(trained: TrainedModel, options: ExportOptions) -> list[Pair]:
    """Return the pairs to export. A converted model may name none, and then keeps them all."""
    description = trained.description
    if options.trim_vocabulary is not None:
        require_trimmable(description)
    if options.pair is not None:
        return description.find_pairs(*options.pair, gates_by(trained.model))
    sample = options.trim_vocabulary or options.vocabulary_map
    if sample is None or description.task != TRANSLATION:
        return description.pairs
    data = DataBin(sample)
    own = description.pairs_among(data.pairs)
    present = [pair for pair in own if {pair, pair.reversed()} & set(data.pairs)]
    if description.framing is not None and not trained.gates and present:
        description.pairs = own = present  # its other pairs would lose their words
    if not own or present != own:
        missing = (
            list_pairs(pair for pair in own if pair not in present) or "this model's languages"
        )
        raise UserError(
            f"{sample} has no text of {missing}, only of {list_pairs(data.pairs)}; "
            "name a data-bin of all the pairs, or choose one with --pair"
        )
    return own


def trim(trained: TrainedModel, folder: Path, pairs: list[Pair]) -> None:
    """Keep, in place, only the words that the training text of `pairs` in `folder` needs."""
    description = trained.description
    before = len(description.target_words)
    if description.task == TRANSLATION:
        smaller = trim_vocabulary(description, DataBin(folder), pairs)
    else:
        smaller = trim_vocabulary(description, TextBin(folder))
    cut_tables(trained, smaller)
    logger.info("kept %d of %d target symbols", len(smaller.target_words), before)
