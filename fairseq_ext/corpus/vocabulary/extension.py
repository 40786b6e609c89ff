"""Adds pieces for a new script to a vocabulary, and leaves the old ones as they are."""

import re
from collections.abc import Iterator
from dataclasses import replace

from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec  # type: ignore

from fairseq_ext.corpus.options import PrepareOptions
from fairseq_ext.corpus.spool import Spool
from fairseq_ext.corpus.vocabulary.given import vocabulary_of
from fairseq_ext.corpus.vocabulary.splitting import RowSplitter
from fairseq_ext.corpus.vocabulary.training import fair_sample, learn_subwords
from fairseq_ext.formats.description import Description
from fairseq_ext.text.subword_pieces import TokenizerTable
from fairseq_ext.text.subwords import WORD_START, JsonSubwords, Subwords, open_subwords

_SPECIAL_PIECES = 4


def extend_vocabulary(
    old: Description, spools: list[Spool], options: PrepareOptions
) -> Description:
    """Return `old` with words after its own, so that the training text has no unknown token."""
    new, added = replace(old), []
    for field, words in (
        ("subword_model", old.source_words),
        ("target_subword_model", old.target_words),
    ):
        if (model := getattr(old, field)) is not None:
            extended, pieces = _extend_model(model, words, spools, options)
            setattr(new, field, extended)
            added += pieces
    missing: list[list[str]] = [[], []]
    if not _has_every_piece(old):
        rows = RowSplitter(new, options.tokenised, as_written=True)
        for side, tokens in enumerate(rows.training_tokens(spools)):
            missing[side] = sorted(filter(rows.splitters[side].can_produce, tokens))
    if old.source_words == old.target_words:
        missing = [missing[0] + missing[1]] * 2
    new.source_words = list(dict.fromkeys([*old.source_words, *added, *missing[0]]))
    new.target_words = list(dict.fromkeys([*old.target_words, *added, *missing[1]]))
    return new


def _has_every_piece(vocabulary: Description) -> bool:
    """A dictionary that was counted from text lacks the pieces which that text did not use."""
    if vocabulary.subword_model is None or vocabulary.target_subword_model is not None:
        return False
    pieces = set(vocabulary_of(vocabulary.subword_model).source_words)
    return pieces <= set(vocabulary.source_words) and pieces <= set(vocabulary.target_words)


def _extend_model(
    model: bytes, words: list[str], spools: list[Spool], options: PrepareOptions
) -> tuple[bytes, list[str]]:
    """Return the extended model and its new pieces. A ``tokenizer.json`` gains only characters."""
    old = open_subwords(model)
    if isinstance(old, Subwords):
        new = extend_subwords(old, spools, options)
        numbers = range(len(old.processor), len(new.processor))
        return new.model, list(map(new.processor.id_to_piece, numbers))
    unknown = _characters_outside(old, spools)
    return TokenizerTable(model).with_only([*words, *unknown]) if unknown else model, unknown


def _characters_outside(old: JsonSubwords, spools: list[Spool]) -> list[str]:
    if old.marker != WORD_START:  # bytes spell anything
        return []
    alphabet = _alphabet(spools, only_training=True)
    seen = {c for character in alphabet for c in old.normalised(character)}
    return sorted(c for c in seen if c.strip() and not old.can_produce(c))


def extend_subwords(old: Subwords, spools: list[Spool], options: PrepareOptions) -> Subwords:
    """Return `old` with pieces for the characters of the training text that it lacks.

    Each new piece holds such a character, so text without them is segmented as before.
    """
    if not _unknown_characters(old, spools, only_training=True):
        return old
    unknown = _unknown_characters(old, spools, only_training=False)
    model = ModelProto.FromString(old.model)
    lowest = min(piece.score for piece in model.pieces)
    scores = _learn_pieces(old, model.trainer_spec.model_type, unknown, spools, options)
    scores |= {character: lowest for character in sorted(unknown) if character not in scores}
    is_unigram = model.trainer_spec.model_type == TrainerSpec.UNIGRAM
    for rank, (piece, score) in enumerate(scores.items(), 1):
        # A unigram score is a log-probability; a BPE score only orders the merges.
        model.pieces.add(piece=piece, score=score if is_unigram else lowest - rank)
    model.trainer_spec.vocab_size = len(model.pieces)
    return Subwords(model.SerializeToString())


def _alphabet(spools: list[Spool], only_training: bool) -> set[str]:
    alphabet: set[str] = set()
    for spool in spools:
        for split in (split for split in spool.sizes if split == "train" or not only_training):
            for row in spool.read(split):
                alphabet.update(*row)
    return alphabet


def _unknown_characters(old: Subwords, spools: list[Spool], only_training: bool) -> set[str]:
    alphabet, pieces = _alphabet(spools, only_training), old.processor
    seen = {c for character in filter(str.strip, alphabet) for c in pieces.normalize(character)}
    return {c for c in seen - {WORD_START} if pieces.unk_id() in pieces.encode(c)}


def _learn_pieces(
    old: Subwords, kind: int, unknown: set[str], spools: list[Spool], options: PrepareOptions
) -> dict[str, float]:
    """Learn from the words with an unknown character, whose share of the text sets the budget."""
    has_unknown = re.compile(f"[{re.escape(''.join(sorted(unknown)))}]").search
    all_characters = new_characters = 0
    alphabet: set[str] = set()

    def sample() -> Iterator[list[str]]:
        for sentence in fair_sample(spools, options):
            yield old.processor.normalize(sentence).split(WORD_START)

    for words in sample():
        all_characters += sum(map(len, words))
        for word in filter(has_unknown, words):
            new_characters += len(word)
            alphabet.update(word)
    budget = options.vocab_size * new_characters // all_characters
    types = {TrainerSpec.BPE: "bpe", TrainerSpec.UNIGRAM: "unigram"}
    if kind not in types or not budget:
        return {}
    size = budget + len(alphabet | {WORD_START}) + _SPECIAL_PIECES
    settings = replace(options, vocab_size=size, subword_type=types[kind], character_coverage=1.0)
    sentences = (" ".join(filter(has_unknown, words)) for words in sample())
    learned = ModelProto.FromString(learn_subwords(filter(None, sentences), settings).model)
    taken = {old.processor.id_to_piece(piece) for piece in range(len(old.processor))}
    return {
        piece.piece: piece.score
        for piece in learned.pieces[_SPECIAL_PIECES:]
        if has_unknown(piece.piece) and piece.piece not in taken
    }
