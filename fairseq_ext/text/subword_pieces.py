"""Opens a subword model as a table of pieces, which can be cut down and written again."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec  # type: ignore

from fairseq_ext.errors import UserError
from fairseq_ext.text.subwords import is_tokenizer_json

_Piece = ModelProto.SentencePiece


class SentencePieceTable:
    def __init__(self, model: bytes) -> None:
        self._proto = ModelProto.FromString(model)
        kind = self._proto.trainer_spec.model_type
        if kind == TrainerSpec.WORD:
            raise UserError("this SentencePiece model has whole words, so none can be spared")
        normal = (piece for piece in self._proto.pieces if piece.type != _Piece.CONTROL)
        # BPE merges any two neighbours that spell a piece, the one with the best score first.
        self._ranks = {p.piece: -p.score for p in normal} if kind == TrainerSpec.BPE else {}

    def steps_to(self, token: str) -> Iterator[str]:
        """Yield the pieces through which BPE merges its way to `token`."""
        return _merge_steps(token, lambda left, right: self._ranks.get(left + right))

    def with_only(self, words: list[str], steps: set[str]) -> bytes:
        """Return the model that produces only `words`, and may merge through further `steps`."""
        model, kept = ModelProto(), set(words)
        model.CopyFrom(self._proto)
        model.ClearField("pieces")
        for piece in self._proto.pieces:
            if piece.piece in kept or piece.type in (_Piece.CONTROL, _Piece.UNKNOWN, _Piece.BYTE):
                model.pieces.append(piece)
            elif piece.piece in steps and len(piece.piece) > 1:
                # SentencePiece takes such a piece apart again if no later merge uses it.
                model.pieces.add(piece=piece.piece, score=piece.score, type=_Piece.UNUSED)
        model.trainer_spec.vocab_size = len(model.pieces)
        return model.SerializeToString()


class TokenizerTable:
    """A ``tokenizer.json``. It is written with each word's place as its id."""

    def __init__(self, model: bytes) -> None:
        self._stored = json.loads(model)
        table = self._stored["model"]
        self._is_unigram = isinstance(table["vocab"], list)
        has_affixes = table.get("continuing_subword_prefix") or table.get("end_of_word_suffix")
        if has_affixes or not (self._is_unigram or "merges" in table):
            raise UserError(
                "only a unigram model or plain BPE can be changed, and this tokenizer.json has "
                "neither"
            )
        merges = (m.split(" ") if isinstance(m, str) else m for m in table.get("merges", ()))
        self._ranks = {(left, right): rank for rank, (left, right) in enumerate(merges)}

    def steps_to(self, token: str) -> Iterator[str]:
        """Yield the pieces through which BPE merges its way to `token`."""
        return _merge_steps(token, lambda left, right: self._ranks.get((left, right)))

    def with_only(self, words: list[str], steps: Iterable[str] = ()) -> bytes:
        """Return the model of `words`. A new one is a piece if it is a character, or else a tag."""
        ids = {word: number for number, word in enumerate(words)}
        stored = {**self._stored, "model": self._table(ids)}
        stored["added_tokens"] = self._added_tokens(ids)
        tags = [t["content"] for t in stored["added_tokens"] if t["special"] and t["id"] > 3]
        stand_in = next((tag for tag in tags if tag != "<mask>"), "<unk>")
        stored["post_processor"] = _renumbered(stored.get("post_processor"), ids, stand_in)
        if padding := stored.get("padding"):
            stored["padding"] = {**padding, "pad_id": ids.get(padding["pad_token"], ids["<pad>"])}
        return json.dumps(stored, ensure_ascii=False, separators=(",", ":")).encode()

    def _table(self, ids: dict[str, int]) -> dict[str, Any]:
        table = self._stored["model"]
        if self._is_unigram:
            scores = dict(table["vocab"])
            lowest = min(scores.values())
            vocabulary = [[word, scores.get(word, lowest)] for word in ids]
            return {**table, "vocab": vocabulary, "unk_id": ids["<unk>"]}
        merges = [
            stored
            for (left, right), rank in self._ranks.items()
            if left in ids and right in ids and left + right in ids
            for stored in [table["merges"][rank]]
        ]
        return {**table, "vocab": ids, "merges": merges}

    def _added_tokens(self, ids: dict[str, int]) -> list[dict[str, Any]]:
        added = {token["content"]: token for token in self._stored.get("added_tokens", ())}
        pieces = dict(self._stored["model"]["vocab"])
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        return [
            {**added.get(word, {"content": word, **flags, "special": True}), "id": number}
            for word, number in ids.items()
            if word in added or (word not in pieces and len(word) > 1)
        ]


def open_pieces(model: bytes) -> SentencePieceTable | TokenizerTable:
    return TokenizerTable(model) if is_tokenizer_json(model) else SentencePieceTable(model)


def _merge_steps(token: str, rank_of: Callable[[str, str], float | None]) -> Iterator[str]:
    """No merge crosses the edge of a token, so it is built alone as it is in any sentence."""
    parts = list(token)
    while ranked := [
        (rank, place)
        for place, neighbours in enumerate(pairwise(parts))
        if (rank := rank_of(*neighbours)) is not None
    ]:
        _, place = min(ranked)
        yield from parts[place : place + 2]
        parts[place : place + 2] = [parts[place] + parts[place + 1]]


def _renumbered(
    processor: dict[str, Any] | None, ids: dict[str, int], stand_in: str
) -> dict[str, Any] | None:
    """Give a post-processor the new ids, and `stand_in` for a default language that is gone."""
    if processor is None:
        return None
    changed = dict(processor)
    if "processors" in processor:
        changed["processors"] = [_renumbered(p, ids, stand_in) for p in processor["processors"]]
    for role in processor.keys() & {"sep", "cls"}:
        changed[role] = [processor[role][0], ids[processor[role][0]]]
    if "special_tokens" in processor:
        changed["special_tokens"] = {
            name: {**entry, "tokens": tokens, "ids": [ids[token] for token in tokens]}
            for name, entry in processor["special_tokens"].items()
            for tokens in [[token if token in ids else stand_in for token in entry["tokens"]]]
        }
    return changed
