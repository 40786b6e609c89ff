"""Writes a model's vocabulary and subword models as a tokeniser of transformers."""

import json
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from fairseq_ext.formats.databin import TOKENIZER
from fairseq_ext.formats.description import Description
from fairseq_ext.pretrained.library import import_transformers
from fairseq_ext.pretrained.rows import their_symbols
from fairseq_ext.text.subword_pieces import open_pieces


def tags_of(description: Description) -> list[str]:
    return list(dict.fromkeys(description.framing["tags"].values())) if description.framing else []


def write_json_tokenizer(
    description: Description, folder: Path, kind: str, source_code: str | None
) -> None:
    """Write a ``tokenizer.json``, with any tags that fine-tuning has added to it."""
    from tokenizers import Tokenizer

    backend = Tokenizer.from_str((description.subword_model or b"").decode())
    tags, added = tags_of(description), description.source_words[backend.get_vocab_size() :]
    if set(added) & set(tags):
        backend.add_special_tokens(added)  # the unused rows too, which stand before the new tags
    options: dict[str, object] = {"extra_special_tokens": tags} if tags else {}
    if source_code is not None:
        options["src_lang"] = source_code
    splitting = json.loads(backend.to_str())["pre_tokenizer"] or {}
    if "add_prefix_space" in splitting:
        options["add_prefix_space"] = splitting["add_prefix_space"]
    with TemporaryDirectory() as draft:
        backend.save(f"{draft}/{TOKENIZER}")
        getattr(import_transformers(), kind).from_pretrained(draft, **options).save_pretrained(
            folder
        )


def write_t5_tokenizer(description: Description, folder: Path) -> None:
    """Write the ``tokenizer.json`` in the original's order, with the sentinels that are left."""
    symbols = their_symbols(description, "encoder")
    while symbols[-1].startswith("madeupword"):
        symbols.pop()
    sentinels = sum(symbol.startswith("<extra_id_") for symbol in symbols)
    model = open_pieces(description.subword_model or b"").with_only(symbols, set())
    with TemporaryDirectory() as draft:
        Path(draft, TOKENIZER).write_bytes(model)
        tokenizer = import_transformers().T5Tokenizer.from_pretrained(draft, extra_ids=sentinels)
        tokenizer.save_pretrained(folder)


def write_piece_tokenizer(
    description: Description, folder: Path, languages: Mapping[str, str]
) -> None:
    """Write Marian's tokeniser, which fits any SentencePiece model with any order of symbols."""
    source, target = (their_symbols(description, side) for side in ("encoder", "decoder"))
    with TemporaryDirectory() as draft:
        files = {
            "source_spm": description.subword_model,
            "target_spm": description.target_subword_model or description.subword_model,
            "vocab": vocabulary_json(source),
            "target_vocab_file": vocabulary_json(target) if target != source else None,
        }
        import_transformers().MarianTokenizer(
            **write_files(Path(draft), files),
            **languages,
            separate_vocabs=target != source,
            extra_special_tokens=tags_of(description),
        ).save_pretrained(folder)


def vocabulary_json(symbols: list[str]) -> bytes:
    return json.dumps({symbol: row for row, symbol in enumerate(symbols)}).encode()


def write_files(folder: Path, contents: Mapping[str, bytes | None]) -> dict[str, str]:
    """Write each content that is given under its name, and return the paths by name."""
    paths = {}
    for name, content in contents.items():
        if content is not None:
            (folder / name).write_bytes(content)
            paths[name] = str(folder / name)
    return paths
