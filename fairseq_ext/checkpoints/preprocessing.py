"""Carries over the ``--bpe`` and ``--tokenizer`` with which a checkpoint was trained."""

import logging
from pathlib import Path

from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.errors import UserError
from fairseq_ext.formats import databin
from fairseq_ext.formats.description import Description, MosesOptions
from fairseq_ext.formats.subword_files import adopt_subword_file
from fairseq_ext.text.subwords import CONTINUES

logger = logging.getLogger(__name__)

# The kinds of --bpe that can be applied, and the setting that names the file of each.
_FILE_SETTINGS = {
    "sentencepiece": "sentencepiece_model",
    "subword_nmt": "bpe_codes",
    "fastbpe": "bpe_codes",
}


def carry_over(
    checkpoint: Checkpoint, description: Description, subword_model: Path | None = None
) -> None:
    """Complete the `description` of a model whose data-bin came from ``fairseq-preprocess``.

    `subword_model` takes the place of the file that the checkpoint names.
    """
    data = checkpoint.data_bin
    is_foreign = data.is_dir() and not (data / databin.MANIFEST).exists()
    if description.moses is None and (is_foreign or not description.splits_words):
        description.moses = _named_tokeniser(checkpoint)
    if subword_model is not None:
        adopt_subword_file(description, subword_model)
    elif not description.splits_words:
        try:
            _adopt_named_subwords(checkpoint, description)
        except UserError as error:
            logger.warning("%s, so this model takes only text that is already split", error)


def _named_tokeniser(checkpoint: Checkpoint) -> MosesOptions | None:
    name, settings = checkpoint.component("tokenizer")
    if name == "moses":
        return MosesOptions(
            split_dashes=not settings.get("moses_no_dash_splits"),
            escape=not settings.get("moses_no_escape"),
        )
    if name not in (None, "space"):
        logger.warning("fairseq-ext cannot apply --tokenizer %s; tokenise the input with it", name)
    return None


def _adopt_named_subwords(checkpoint: Checkpoint, description: Description) -> None:
    name, settings = checkpoint.component("bpe")
    if name is None:
        return
    if name not in _FILE_SETTINGS or settings.get("bpe_separator", CONTINUES) != CONTINUES:
        raise UserError(f"fairseq-ext cannot apply the --bpe {name} of {checkpoint.path}")
    named = Path(str(settings.get(_FILE_SETTINGS[name])))
    for path in (checkpoint.path.parent / named.name, named, checkpoint.data_bin / named.name):
        if path.is_file():
            adopt_subword_file(description, path)
            return
    raise UserError(f"{checkpoint.path} names {named}, which is gone (see --subword-model)")
