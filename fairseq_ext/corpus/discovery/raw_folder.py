"""Finds the files of each pair and split in RAW."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePath

from fairseq_ext.corpus.discovery.candidates import Candidate, Wish, find_candidates, lone_side
from fairseq_ext.corpus.discovery.choosing import Ambiguous, Chooser, list_names
from fairseq_ext.corpus.discovery.known import KnownCorpus
from fairseq_ext.corpus.discovery.listing import Listing, without_scratch
from fairseq_ext.corpus.discovery.names import SPLIT_NAMES, read_clues
from fairseq_ext.corpus.filenames import plain_name
from fairseq_ext.corpus.options import PrepareOptions
from fairseq_ext.corpus.public import manythings
from fairseq_ext.corpus.sources import JoinedSource, Source, TextSource
from fairseq_ext.errors import UserError
from fairseq_ext.formats import extracted
from fairseq_ext.text.codes import Likeness, likeness, split_words
from fairseq_ext.text.languages import Pair, fold

logger = logging.getLogger(__name__)

Sources = dict[str, Source | JoinedSource]
"""The source of each split that has one."""


class NoTrainingText(UserError):
    """No file seems to hold the languages that are asked for."""


class RawFolder:
    """RAW is a folder, an archive or one file. Archives are unpacked into `scratch`.

    A split is what its flag names; or else the files with standard names; or else a public
    corpus's own split; or else whatever the names and the contents of the files suggest.
    """

    def __init__(
        self,
        raw: Path,
        scratch: Path,
        pairs: Sequence[Pair] = (),
        options: PrepareOptions | None = None,
        listing: Listing | None = None,
    ) -> None:
        self.raw, self.scratch, self.pairs = raw, scratch, list(pairs)
        self.options = options or PrepareOptions()
        self.listing = listing or Listing(raw, scratch)
        self.known = KnownCorpus(self.listing, self.pairs)
        self._used: set[Path] = set()
        self._choosers: dict[Pair, Chooser] = {}
        self._flagged: dict[Pair, Sources] = {pair: {} for pair in pairs}
        for split, patterns in self.options.named_files().items() if pairs else ():
            self._follow_flags(split, patterns)

    def sources(self, pair: Pair) -> Sources:
        """Find each split. Training text may be missing only if the subwords are given."""
        chooser, found = self._chooser(pair), dict(self._flagged.get(pair, {}))
        taken = {path for source in found.values() for path in source.paths}
        if "train" not in found:
            self._open_archives(chooser)
        candidates = [c for c in self._candidates(chooser) if taken.isdisjoint(c.source.paths)]
        is_plain = any(_is_plain_training(candidate) for candidate in candidates)
        has_test = any(each.is_standard and each.split == "test" for each in candidates)
        published = {} if has_test else self.known.sources(pair)
        for split in (split for split in SPLIT_NAMES if split not in found):
            offers = [candidate for candidate in candidates if candidate.split == split]
            source: Source | JoinedSource | None
            if published and not any(offer.is_standard for offer in offers):
                source = published.get(split)
            else:
                source = self._choose(chooser, offers, split, is_plain)
            if source is not None:
                found[split] = source
        if "train" not in found and not (found and self.options.subword_model):
            raise self._no_training_text(chooser)
        self._used.update(path for source in found.values() for path in source.paths)
        return {split: found[split] for split in SPLIT_NAMES if split in found}

    def text_sources(self, language: str, is_only_language: bool) -> dict[str, TextSource]:
        """Find each split. The only language may go unnamed, as in ``ptb.train.txt``."""
        found = {}
        for split in SPLIT_NAMES:
            if paths := self._text_files(split, language, is_only_language):
                found[split] = TextSource(paths)
                self._used.update(paths)
        if "train" not in found and not (found and self.options.subword_model):
            raise NoTrainingText(
                f"{self.raw} has no training text in {language}; name it train.{language}, "
                "or give it with --train"
            )
        return found

    def label(self, path: Path) -> str:
        """Return what the user calls a file that was read."""
        inside = (str(file.label) for file in self.listing.files if file.path == path)
        return next(inside, self.known.labels.get(path) or without_scratch(str(path), self.scratch))

    def unused(self) -> list[str]:
        used = {path.absolute() for path in self._used | self.known.used}
        labels = (str(f.label) for f in self.listing.files if f.path.absolute() not in used)
        return [label for label in labels if label != extracted.MANIFEST]

    def _chooser(self, pair: Pair) -> Chooser:
        if pair not in self._choosers:
            first = next((each for each in self.pairs if set(each) == set(pair)), pair)
            wish = Wish(
                pair=pair,
                first_direction=first,
                is_only_pair=all(set(each) == set(pair) for each in self.pairs),
                folder_order=read_clues(PurePath(self.raw.resolve().name), pair).order,
                columns=self.options.columns_of(first),
                columns_name_languages="=" in (self.options.columns or ""),
            )
            self._choosers[pair] = Chooser(self.listing, wish, self.options.encoding)
        return self._choosers[pair]

    def _follow_flags(self, split: str, patterns: Sequence[str]) -> None:
        """With several pairs, each value needs to serve only one of them."""
        named = {p: [self._chooser(pair).named(p, split) for pair in self.pairs] for p in patterns}
        for pattern in (pattern for pattern, sources in named.items() if not any(sources)):
            objections = self._chooser(self.pairs[0]).objections.values()
            raise UserError(
                f"--{split} {pattern} gives no text for {list_names(self.pairs)}: "
                + next(iter(objections), f"name both sides, as in --{split} SOURCE,TARGET")
            )
        for place, pair in enumerate(self.pairs):
            sources = (source for each in named.values() for source in each[place])
            if parts := tuple(dict.fromkeys(part for s in sources for part in s.parts)):
                self._flagged[pair][split] = JoinedSource(parts)

    def _candidates(self, chooser: Chooser) -> list[Candidate]:
        if self.listing.is_one_file:
            return chooser.candidates_of(self.listing.files)
        return find_candidates(self.listing.files, chooser.wish)

    def _open_archives(self, chooser: Chooser) -> None:
        """Unpack the archives in RAW only if its other files hold no training text."""
        pair = chooser.wish.pair
        offers = [each for each in self._candidates(chooser) if each.split == "train"]
        if any(map(_is_plain_training, offers)):
            return
        archives = self.listing.archives()
        wanted = [each for each in archives if manythings.is_archive_of(each.path.name, pair)]
        with suppress(UserError):  # the fault is reported when the split is chosen
            if not wanted and archives and chooser.best(offers, "train") is None:
                wanted = [each for each in archives if not read_clues(each.label, pair).is_foreign]
        for archive in wanted:
            self.listing.open(archive)

    def _choose(
        self, chooser: Chooser, offers: list[Candidate], split: str, is_plain: bool
    ) -> Source | JoinedSource | None:
        """Beside standard training text, a file such as ``test_results.json`` stops nothing."""
        if is_plain and split != "train":
            offers = [each for each in offers if _belongs_beside_plain(each, chooser.wish.pair)]
        is_standard = any(offer.is_standard for offer in offers)
        lone = lone_side(self.listing.files, chooser.wish.pair, split)
        if lone and not is_standard and not any(lone in offer.files for offer in offers):
            raise UserError(
                f"{lone.path} has no partner: {chooser.wish.pair} needs a file for each language"
            )
        try:
            best = chooser.best(offers, split)
        except UserError as error:
            if is_standard or split == "train" or not is_plain or isinstance(error, Ambiguous):
                raise
            reason = without_scratch(str(error), self.scratch)
            logger.warning("%s is carved out of train: %s", split, reason)
            return None
        return best.source if best else None

    def _no_training_text(self, chooser: Chooser) -> UserError:
        pair, labels = chooser.wish.pair, [file.label for file in self.listing.files]
        return NoTrainingText(
            f"{self.raw} has no training text for {pair}. Give it with --train, or name it "
            f"train.{pair.source} and train.{pair.target}, or train.{pair}.tsv. "
            f"Found: {list_names(labels)}"
            + "".join(f"\n  - {objection}" for objection in [*chooser.objections.values()][:3])
        )

    def _text_files(self, split: str, language: str, is_only_language: bool) -> tuple[Path, ...]:
        if patterns := self.options.named_files().get(split):
            files = [file for pattern in patterns for file in self.listing.select(pattern)]
            code = _spelling(language, [file.path for file in files])
            named = [f for f in files if code in plain_name(f.path.name).split(".")]
            if not (files := named or (files if is_only_language else [])):
                raise UserError(f"--{split} {' '.join(patterns)} matches no file in {language}")
            return tuple(file.path for file in files)
        if self.listing.is_one_file:
            return (self.raw,) if split == "train" and is_only_language else ()
        on_top = [file.path for file in self.listing.files if file.is_on_top]
        code = re.escape(_spelling(language, on_top))
        for names in (SPLIT_NAMES[split], ["validation"] if split == "valid" else [split]):
            stem = rf"(\w+\.)?({'|'.join(names)})"
            forms = [rf"{stem}\.{code}(\.txt)?", rf"{stem}(\.(txt|tokens|raw))?"]
            for form in forms if is_only_language else forms[:1]:
                paths = [path for path in on_top if re.fullmatch(form, plain_name(path.name))]
                if len(paths) > 1:
                    raise UserError(
                        f"both {paths[0]} and {paths[1]} could be the {split} split; "
                        f"choose with --{split}"
                    )
                if paths:
                    return (paths[0],)
        return ()


def _spelling(language: str, paths: list[Path]) -> str:
    """Return the code by which the names of `paths` call `language`, as ``es`` for ``spa_Latn``."""
    parts = sorted({part for path in paths for part in plain_name(path.name).split(".")[1:]})
    alike = [part for part in parts if likeness(split_words(part), language) >= Likeness.SYNONYM]
    return alike[0] if alike and fold(language) not in alike else fold(language)


def _is_plain_training(candidate: Candidate) -> bool:
    return candidate.split == "train" and (candidate.is_standard or candidate.clues.looseness < 0)


def _belongs_beside_plain(candidate: Candidate, pair: Pair) -> bool:
    """A subfolder counts if it is named for a split, as ``dev/`` is and ``old/`` is not."""
    file = candidate.files[0]
    return file.is_on_top or read_clues(file.label.parent, pair).split is not None
