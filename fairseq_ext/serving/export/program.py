"""The parts that the programs on all cards share: the frame, and the steps for text.

Each step writes out, for one model, what `serving.text.TextRules` does for any.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from textwrap import indent

from fairseq_ext.formats.databin import SUBWORD_MODEL, TOKENIZER
from fairseq_ext.formats.description import Description
from fairseq_ext.formats.exported import BPE_CODES, MANIFEST
from fairseq_ext.serving.text import TextRules
from fairseq_ext.text.byte_symbols import BYTE_OF_PIECE, BYTE_SPACE
from fairseq_ext.text.languages import standard_code
from fairseq_ext.text.subwords import (
    CONTINUES,
    WORD_START,
    BpeCodes,
    JsonSubwords,
    Subwords,
    silent_symbols,
    subword_marker,
)

_MOST_LISTED_SYMBOLS = 8
_WIDTH = 80


@dataclass
class Program:
    """A script that defines ``translate(text)`` for one model, and tries it."""

    description: Description
    modules: set[str] = field(default_factory=set)
    setup: list[str] = field(default_factory=list)
    """The lines that run once."""
    body: list[str] = field(default_factory=list)
    """The lines of the function."""

    def __post_init__(self) -> None:
        self._pair = self.description.any_pair()
        self._rules = TextRules(self.description)

    def __str__(self) -> str:
        standard = self.modules & sys.stdlib_module_names
        groups = (sorted(group) for group in (standard, self.modules - standard) if group)
        imports = "\n\n".join("\n".join(f"import {name}" for name in group) for group in groups)
        setup, body = "\n".join(self.setup), indent("\n".join(self.body), "    ")
        trial = "print(translate('Hello, world.'))"
        return f"{imports}\n\n{setup}\n\n\ndef translate(text):\n{body}\n\n\n{trial}"

    def clean(self) -> None:
        """Add the steps that make ``text`` ready to be split, and return early if it is blank."""
        rules = self._rules
        if not rules.needs_split_input and (forms := rules.segmenter.plain_forms):
            self.setup += ["# The characters that the model lacks, and their plain forms."]
            self.setup += _table(forms)
            self.body += ["text = text.translate(PLAIN)"]
        self.body += ["if not text.strip():", "    return ''"]
        if (moses := self.description.moses) is not None and not rules.needs_split_input:
            self.modules.add("sacremoses")
            language = standard_code(self._pair.source)
            self.setup += [f"moses = sacremoses.MosesTokenizer({language!r})"]
            flags = f"aggressive_dash_splits={moses['split_dashes']}, escape={moses['escape']}"
            self.body += [f"text = moses.tokenize(text, {flags}, return_str=True)"]
        if isinstance(rules.splitter, Subwords) and not rules.splitter.normalises_by_itself:
            self.modules.add("unicodedata")
            self.body += ["text = ' '.join(unicodedata.normalize('NFC', text).split())"]

    def split(self, most: int) -> None:
        """Add the step from ``text`` to at most so many ``tokens``."""
        splitter, tokens = self._rules.splitter, "text.split()"
        if isinstance(splitter, Subwords):
            self.modules.add("sentencepiece")
            self.setup += [f"splitter = sentencepiece.SentencePieceProcessor({SUBWORD_MODEL!r})"]
            tokens = "splitter.encode(text, out_type=str)"
        elif isinstance(splitter, JsonSubwords):
            self.modules.add("tokenizers")
            self.setup += [
                f"splitter = tokenizers.Tokenizer.from_file({TOKENIZER!r})",
                "splitter.no_truncation()",
                "splitter.no_padding()",
                "splitter.encode_special_tokens = True  # a typed </s> is text",
            ]
            tokens = "splitter.encode(text, add_special_tokens=False).tokens"
        elif isinstance(splitter, BpeCodes):
            self.modules.add("subword_nmt.apply_bpe")
            codes = f"open({BPE_CODES!r}, encoding='utf-8')"
            if splitter.has_counts:
                self.modules.add("io")
                self.setup += [f"merges = [line.rsplit(' ', 1)[0] for line in {codes}]"]
                codes = "io.StringIO('\\n'.join(['#version: 0.2', *merges]))"
            self.setup += [f"splitter = subword_nmt.apply_bpe.BPE({codes})"]
            tokens = "splitter.segment_tokens(text.split())"
        self.body += [f"tokens = {tokens}[:{most}]  # the model takes no more"]

    def call(self, head: str, *arguments: str, **options: object) -> None:
        """Add a call with an argument on each line. The `options` are values, or else `Code`."""
        lines = [*arguments, *(f"{name}={value!r}" for name, value in options.items())]
        self.body += [f"{head}(", *(f"    {line}," for line in lines), ")"]

    def join(self, *also_silent: str, decode_bytes: str = "splitter.decoder.decode") -> None:
        """Add the steps from the tokens in ``output`` to the text that is returned."""
        self._drop_symbols(also_silent)
        words = self.description.target_words
        text = {
            WORD_START: f"''.join(output).replace('{WORD_START}', ' ')",
            BYTE_SPACE: f"{decode_bytes}(output)",
            CONTINUES: f"(' '.join(output) + ' ').replace('{CONTINUES} ', '')",
            None: "' '.join(output)",
        }[marker := subword_marker(words)]
        if has_byte_pieces := marker == WORD_START and BYTE_OF_PIECE.keys() <= set(words):
            self.body += [
                "output = (bytes.fromhex(t[3:5]) if re.fullmatch('<0x..>', t) else t.encode()",
                "          for t in output)",
            ]
            text = f"b''.join(output).decode(errors='replace').replace('{WORD_START}', ' ')"
        if has_byte_pieces or marker == BYTE_SPACE:
            self.modules.add("re")
            text = f"re.sub('[\\r\\n]+', ' ', {text})"
        if self.description.moses is None:
            self.body += [f"return {text}.strip()"]
            return
        self.modules.add("sacremoses")
        language = standard_code(self._pair.target)
        self.setup += [f"joiner = sacremoses.MosesDetokenizer({language!r})"]
        self.body += [f"return joiner.detokenize({text}.split())"]

    def _drop_symbols(self, also_silent: tuple[str, ...]) -> None:
        framing = self.description.framing
        symbols = list(dict.fromkeys([*also_silent, *silent_symbols(framing)]))
        if not symbols:
            return
        listed = list(map(repr, symbols))
        if framing is not None and len(symbols) > _MOST_LISTED_SYMBOLS:
            self.modules.add("json")
            manifest = f"json.load(open({MANIFEST!r}, encoding='utf-8'))"
            self.setup += [f"framing = {manifest}['framing']"]
            stored = {*framing["tags"].values(), *framing.get("silent", ())}
            listed = [repr(symbol) for symbol in symbols if symbol not in stored]
            listed += ["*framing['tags'].values()"] * bool(framing["tags"])
            listed += ["*framing['silent']"] * ("silent" in framing)
        self.setup += [f"NOT_TEXT = {{{', '.join(listed)}}}"]
        self.body += ["output = [token for token in output if token not in NOT_TEXT]"]


class Code(str):
    """An expression, which `Program.call` writes without quotes."""

    __repr__ = str.__str__


def _table(forms: Mapping[str, str]) -> list[str]:
    single = {each: form for each, form in forms.items() if len(form) == 1}
    longer = {each: form for each, form in forms.items() if len(form) > 1}
    removed = "".join(each for each, form in forms.items() if not form)
    rows = "".join(single), "".join(single.values()), *filter(None, [removed])
    lines = [f"PLAIN = str.maketrans{rows}"]
    if len(lines[0]) > _WIDTH:
        lines = ["PLAIN = str.maketrans(", *(f"    {row!r}," for row in rows), ")"]
    return lines + [f"PLAIN |= str.maketrans({longer})"] * bool(longer)
