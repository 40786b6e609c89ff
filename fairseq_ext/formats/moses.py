"""Moses's tokenisation, on which the papers train and score."""

from functools import cache
from typing import Any

from sacremoses import MosesDetokenizer, MosesTokenizer


@cache
def _tool(kind: Any, language: str) -> Any:
    return kind(lang=language.partition("_")[0].lower())


def tokenise(text: str, language: str) -> str:
    return _tool(MosesTokenizer, language).tokenize(text, return_str=True)


def detokenise(text: str, language: str) -> str:
    return _tool(MosesDetokenizer, language).detokenize(text.split())
