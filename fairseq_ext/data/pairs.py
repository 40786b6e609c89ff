"""The sentences of many language pairs as one dataset, whose batches mix them."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
from fairseq.data import (
    BaseWrapperDataset,
    ConcatDataset,
    Dictionary,
    FairseqDataset,
    LanguagePairDataset,
    PrependTokenDataset,
)
from fairseq.tasks.translation import load_langpair_dataset
from torch import Tensor

from fairseq_ext.data.batch import Batch, Example
from fairseq_ext.data.mixture import Mixture
from fairseq_ext.data.vocabulary import id_mapping
from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import DataBin, dictionary_path
from fairseq_ext.formats.description import Description
from fairseq_ext.text.languages import Pair, list_pairs

logger = logging.getLogger(__name__)


class Bitext(NamedTuple):
    """One pair's sentences, in the model's ids. A split for decoding may have no target."""

    pair: Pair
    source: FairseqDataset
    target: FairseqDataset | None


class _Renumbered(BaseWrapperDataset):
    def __init__(self, dataset: FairseqDataset, mapping: Tensor) -> None:
        super().__init__(dataset)
        self.mapping = mapping

    def __getitem__(self, index: int) -> Tensor:
        return self.mapping[self.dataset[index]]


class _Chosen(BaseWrapperDataset):
    def __init__(self, dataset: FairseqDataset, lines: np.ndarray) -> None:
        super().__init__(dataset)
        self.lines, self._sizes = lines, np.asarray(dataset.sizes)[lines]

    def __getitem__(self, index: int) -> Tensor:
        return self.dataset[int(self.lines[index])]

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def sizes(self) -> np.ndarray:
        return self._sizes


def without_unknown_targets(bitext: Bitext, data: DataBin, unknown: int) -> Bitext:
    """Leave out what would teach the token `unknown`, where `prepare` took the targets for sources.

    Other programs and earlier releases checked no target, and runs on their data keep their text.
    """
    (pair, source, target), summary = bitext, data.manifest.get("summary", {})
    has_unknowns = "unknown_characters" in summary and summary["unknown_tokens"] > 0
    if target is None or pair in data.pairs or not has_unknowns:
        return bitext
    lines = np.flatnonzero([unknown not in target[line].numpy() for line in range(len(target))])
    if not len(lines):
        raise UserError(
            f"every target of {pair} would teach <unk>; prepare the data with {pair} in "
            "--lang-pairs, which names the characters that the vocabulary lacks"
        )
    if left_out := len(target) - len(lines):
        logger.warning("%d targets of %s would teach <unk>, and are left out", left_out, pair)
    return Bitext(pair, _Chosen(source, lines), _Chosen(target, lines))


def load_bitext(
    folder: Path,
    split: str,
    pair: Pair,
    dictionaries: tuple[Dictionary, Dictionary],
    *,
    combine: bool = False,
    dataset_impl: str | None = None,
    upsample_primary: int = 1,
    truncate_source_to: int | None = None,
) -> Bitext:
    try:
        stock = load_langpair_dataset(
            str(folder),
            split,
            pair.source,
            dictionaries[0],
            pair.target,
            dictionaries[1],
            combine=combine,
            dataset_impl=dataset_impl,
            upsample_primary=max(upsample_primary, 1),
            left_pad_source=True,
            left_pad_target=False,
            max_source_positions=truncate_source_to,
            max_target_positions=None,
            truncate_source=truncate_source_to is not None,
        )
    except FileNotFoundError:
        raise UserError(
            f"{folder} has no split '{split}' for {pair}; "
            f"its pairs are {list_pairs(DataBin(folder).pairs)}"
        ) from None
    sides = []
    for language, side, dictionary in zip(pair, (stock.src, stock.tgt), dictionaries, strict=True):
        # Raw text is numbered as it is read, and so by the model's dictionary already.
        is_numbered = side is not None and dataset_impl != "raw"
        mapping = (
            id_mapping(dictionary_path(folder, language), dictionary, side) if is_numbered else None
        )
        sides.append(side if mapping is None else _Renumbered(side, mapping))
    return Bitext(pair, *sides)


def _opened(
    bitext: Bitext, description: Description, dictionaries: tuple[Dictionary, Dictionary]
) -> Bitext:
    """Put before each sentence what a converted model expects there."""
    pair, *sides = bitext
    openings = description.source_opening(pair), description.target_opening(pair)
    for side, (opening, dictionary) in enumerate(zip(openings, dictionaries, strict=True)):
        for symbol in reversed(opening) if sides[side] is not None else ():
            sides[side] = PrependTokenDataset(sides[side], dictionary.index(symbol))
    return Bitext(pair, *sides)


class PairsDataset(Mixture, LanguagePairDataset):
    """Batches carry language tokens, each sentence's pair and line, and their folder and split."""

    def __init__(
        self,
        bitexts: list[Bitext],
        description: Description,
        dictionaries: tuple[Dictionary, Dictionary],
        *,
        origin: tuple[Path, str],
        temperature: float | None,
        tell_model: bool,
        **padding: int,
    ) -> None:
        bitexts = [_opened(bitext, description, dictionaries) for bitext in bitexts]
        source = ConcatDataset([bitext.source for bitext in bitexts])
        has_target = all(bitext.target is not None for bitext in bitexts)
        target = ConcatDataset([bitext.target for bitext in bitexts]) if has_target else None
        super().__init__(
            source,
            source.sizes,
            dictionaries[0],
            target,
            None if target is None else target.sizes,
            dictionaries[1],
            **padding,
        )
        pairs = [bitext.pair for bitext in bitexts]
        self.mix(pairs, source.cumulative_sizes, temperature, tell_model)
        self.source_ends = [self.src_dict.index(description.source_end(p)) for p in self.pairs]
        self.first_tokens = [self.tgt_dict.index(description.decoder_start(p)) for p in self.pairs]
        self.origin = (str(origin[0]), origin[1])

    def ordered_indices(self) -> np.ndarray:
        if self.temperature is None:
            everything = np.arange(len(self))
            return np.lexsort((self.src_sizes, self.locate(everything)[0]))
        chosen = self.sample_epoch(self.temperature)
        # The decoder is the deep stack, so its padding costs most. Walking the source lengths
        # up and down in turn spares a batch that spans two target lengths the widest of both.
        targets, sources = self.tgt_sizes[chosen], self.src_sizes[chosen].astype(np.int64)
        return chosen[np.lexsort((np.where(targets % 2, sources, -sources), targets))]

    def collater(
        self, samples: list[Example], pad_to_length: dict[str, int] | None = None
    ) -> Batch:
        batch = super().collater(samples, pad_to_length)
        if not batch:
            return batch
        owners, lines = (each.tolist() for each in self.locate(batch["id"]))
        inputs = batch["net_input"]
        for key, tokens in (
            ("src_tokens", self.source_ends),
            ("prev_output_tokens", self.first_tokens),
        ):
            if key in inputs:
                replacements = inputs[key].new_tensor([[tokens[owner]] for owner in owners])
                inputs[key] = inputs[key].where(inputs[key] != self.eos, replacements)
        batch["lines"], batch["origin"] = lines, self.origin
        self.name_pairs(batch)
        return batch
