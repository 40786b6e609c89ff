"""Reads the vocabulary that ``--subword-model`` names, and fits it to the languages at hand."""

import logging
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fairseq_ext.errors import UserError
from fairseq_ext.formats import databin, exported
from fairseq_ext.formats.description import SPECIAL_SYMBOLS, Description
from fairseq_ext.formats.dictionaries import read_symbols
from fairseq_ext.text.framing import Framing, code_for, similar_codes, untagged_languages
from fairseq_ext.text.languages import Language, Pair
from fairseq_ext.text.subwords import Subwords, open_subwords

logger = logging.getLogger(__name__)


def read_given(path: Path) -> Description:
    """Read a subword model, or the vocabulary of a data-bin, an export, a run or a checkpoint."""
    if not path.exists():
        raise UserError(f"--subword-model: there is no file or folder at {path}")
    manifest = exported.read_export(path) if path.is_dir() else None
    file = databin.find_subword_model(path) if path.is_dir() else path
    description: Description | None
    if manifest is not None and any(path.glob("dict.*.txt")):
        description = exported.read_description(path, manifest)
    elif (path / databin.MANIFEST).is_file():
        description = _of_data_bin(path)
    elif (path / "config.json").is_file():
        raise UserError(
            f"--subword-model: {path} is a Hugging Face folder; give the folder that "
            f"fairseq-ext convert {path} --out FOLDER makes of it"
        )
    elif file is None or file.suffix == ".pt" or zipfile.is_zipfile(file):
        description = _of_checkpoint(path)
    else:
        description = _of_file(file)
    if description is None or not description.splits_words:
        raise UserError(
            f"--subword-model: {path} carries no SentencePiece model; "
            "give the model file that its training text was segmented with"
        )
    return description


def vocabulary_of(model: bytes) -> Description:
    """Describe the vocabulary that has each piece of a subword model, in that model's order."""
    subwords = open_subwords(model)
    if isinstance(subwords, Subwords):
        table = subwords.processor
        silent = (table.is_unknown, table.is_control, table.is_unused)
        pieces = [table.id_to_piece(i) for i in range(len(table)) if not any(f(i) for f in silent)]
    else:
        pieces = subwords.pieces()
    words = list(dict.fromkeys([*SPECIAL_SYMBOLS, *pieces]))
    return Description(pairs=[], source_words=words, target_words=words, subword_model=model)


def fit_to(given: Description, wanted: Sequence[Pair | Language]) -> Description:
    """Return the vocabulary to use for the languages `wanted`, and warn of those without a tag."""
    pairs = [pair for pair in wanted if isinstance(pair, Pair)]
    framing = given.framing
    if framing is not None:
        for code in dict.fromkeys(c for pair in pairs for c in untagged_languages(framing, pair)):
            _warn_of_untagged(framing, code)
    has_sides = given.target_subword_model is not None or given.source_words != given.target_words
    if not has_sides:
        return given
    if not pairs:
        return replace(given, target_words=given.source_words, target_subword_model=None)
    if both := {pair.source for pair in pairs} & {pair.target for pair in pairs}:
        if framing is None and given.subword_model and given.target_subword_model is None:
            return vocabulary_of(given.subword_model)
        raise UserError(
            "this model splits and numbers its sources and its targets differently, so "
            f"{min(both)} cannot be both; prepare the direction that the model translates"
        )
    return given


def _warn_of_untagged(framing: Framing, code: str) -> None:
    if (own := code_for(framing, code)) is not None:
        advice = f"fine-tuning takes it for {own}, but the model as it is needs that code"
    else:
        meant = similar_codes(framing, code)
        hint = f"did you mean {' or '.join(meant)}? If not, " if meant else ""
        advice = f"{hint}fine-tuning gives it a new tag"
    logger.warning("this model has no language %s; %s", code, advice)


def _of_file(file: Path) -> Description:
    try:
        open_subwords(file.read_bytes()).split("a")  # an empty file fails only when it is used
    except RuntimeError:
        raise UserError(
            f"--subword-model: {file} is not a SentencePiece model or a tokenizer.json"
        ) from None
    return vocabulary_of(file.read_bytes())


def _of_data_bin(folder: Path) -> Description:
    is_text = (folder / databin.TEXT_DICTIONARY).exists()
    data = databin.TextBin(folder) if is_text else databin.DataBin(folder)
    paths = [folder / databin.TEXT_DICTIONARY] * 2
    if isinstance(data, databin.DataBin):
        paths = [databin.dictionary_path(folder, language) for language in data.pairs[0]]
    source, target = map(read_symbols, paths)
    return Description(
        pairs=[],
        source_words=source,
        target_words=target,
        subword_model=data.subword_model(),
        target_subword_model=data.target_subword_model(),
        bpe_codes=data.bpe_codes(),
        moses=data.manifest.get("moses"),
        framing=data.manifest.get("framing"),
    )


def _of_checkpoint(path: Path) -> Description | None:
    from fairseq_ext.checkpoints.finding import find_checkpoint
    from fairseq_ext.checkpoints.reading import Checkpoint

    try:
        return Checkpoint(find_checkpoint(path)).description()
    except UserError as error:
        raise UserError(f"--subword-model finds no {databin.SUBWORD_MODEL}, and {error}") from None
