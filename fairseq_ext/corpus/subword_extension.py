"""Adds pieces for a new script to a SentencePiece model, and leaves the old ones as they are."""

import re
from collections.abc import Iterator
from dataclasses import replace

from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec  # type: ignore

from fairseq_ext.corpus.options import PrepareOptions
from fairseq_ext.corpus.spool import Spool
from fairseq_ext.corpus.subword_training import fair_sample, learn_subwords
from fairseq_ext.formats.subwords import WORD_START, Subwords

_SPECIAL_PIECES = 4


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


def _unknown_characters(old: Subwords, spools: list[Spool], only_training: bool) -> set[str]:
    alphabet: set[str] = set()
    for spool in spools:
        for split in (split for split in spool.sizes if split == "train" or not only_training):
            for row in spool.read(split):
                alphabet.update(*row)
    pieces = old.processor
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
