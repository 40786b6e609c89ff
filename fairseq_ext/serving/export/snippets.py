"""The programs on a card, which use an export without fairseq-ext. They run in its folder."""

from collections.abc import Iterator
from pathlib import Path

from fairseq_ext.formats.databin import SUBWORD_MODEL, TOKENIZER
from fairseq_ext.formats.description import Description
from fairseq_ext.formats.exported import BPE_CODES
from fairseq_ext.pretrained.usage import Usage
from fairseq_ext.text.byte_symbols import BYTE_SPACE
from fairseq_ext.text.languages import Pair, standard_code
from fairseq_ext.text.subwords import CONTINUES, WORD_START, is_tokenizer_json, subword_marker

_TEXT = "text = 'Hello, world.'"


def transformers_snippet(folder: Path, usage: Usage, is_masked: bool) -> str:
    path = repr(folder.as_posix())
    if is_masked:
        return (
            "from transformers import pipeline\n\n"
            f"fill = pipeline('fill-mask', model={path})\n"
            "print(fill('Hello, <mask>.')[0]['sequence'])"
        )
    language = f", src_lang={usage.source_code!r}" * (usage.source_code is not None)
    text = f"{usage.prefix!r} + text" if usage.prefix else "text"
    lines = [
        "from transformers import AutoModelForSeq2SeqLM, AutoTokenizer",
        "",
        _TEXT,
        f"tokenizer = AutoTokenizer.from_pretrained({path}{language})",
        f"model = AutoModelForSeq2SeqLM.from_pretrained({path})",
        f"inputs = tokenizer({text}, return_tensors='pt')",
    ]
    if usage.first_token is None:
        lines += ["output = model.generate(**inputs)"]
    else:
        lines += [
            f"first = tokenizer.convert_tokens_to_ids({usage.first_token!r})",
            "output = model.generate(**inputs, forced_bos_token_id=first)",
        ]
    return "\n".join([*lines, "print(tokenizer.decode(output[0], skip_special_tokens=True))"])


def ctranslate2_snippet(folder: Path, description: Description, pair: Pair, has_map: bool) -> str:
    source, target = description.source_opening(pair), description.target_opening(pair)
    options = [
        "beam_size=5",
        *[f"target_prefix=[{target}]"] * bool(target),
        *[f"suppress_sequences=[{description.suppressed}]"] * bool(description.suppressed),
        *["use_vmap=True"] * has_map,
    ]
    imports, splitting = zip(*_splitting(description, pair), strict=True)
    joined = {
        WORD_START: f"''.join(output).replace('{WORD_START}', ' ').strip()",
        BYTE_SPACE: "splitter.decoder.decode(output).strip()",
        CONTINUES: f"' '.join(output).replace('{CONTINUES} ', '')",
        None: "' '.join(output)",
    }[subword_marker(description.target_words)]
    if description.moses is not None:
        language = standard_code(pair.target)
        joined = f"sacremoses.MosesDetokenizer({language!r}).detokenize({joined}.split())"
    return "\n".join(
        [
            *(f"import {name}" for name in ("ctranslate2", *imports) if name),
            "",
            _TEXT,
            *splitting,
            *[f"tokens = {source} + tokens"] * bool(source),
            f"translator = ctranslate2.Translator({folder.as_posix()!r})",
            f"(result,) = translator.translate_batch([tokens], {', '.join(options)})",
            "output = result.hypotheses[0]" + f"[{len(target)}:]" * bool(target),
            f"print({joined})",
        ]
    )


def _splitting(description: Description, pair: Pair) -> Iterator[tuple[str, str]]:
    """Yield the module and the lines of each step from ``text`` to ``tokens``."""
    if (moses := description.moses) is not None:
        flags = f"aggressive_dash_splits={moses['split_dashes']}, escape={moses['escape']}"
        kind = f"sacremoses.MosesTokenizer({standard_code(pair.source)!r})"
        yield "sacremoses", f"text = {kind}.tokenize(text, {flags}, return_str=True)"
    if description.subword_model is None and description.bpe_codes is None:
        yield "", "tokens = text.split()"
        return
    if description.subword_model is None:
        module, tokens = "subword_nmt.apply_bpe", "segment_tokens(text.split())"
        splitter = f"{module}.BPE(open({BPE_CODES!r}, encoding='utf-8'))"
    elif is_tokenizer_json(description.subword_model):
        module, tokens = "tokenizers", "encode(text, add_special_tokens=False).tokens"
        splitter = f"{module}.Tokenizer.from_file({TOKENIZER!r})"
    else:
        module, tokens = "sentencepiece", "encode(text, out_type=str)"
        splitter = f"{module}.SentencePieceProcessor({SUBWORD_MODEL!r})"
    yield module, f"splitter = {splitter}\ntokens = splitter.{tokens}"
