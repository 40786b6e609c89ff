"""Moses's tokenisation, on which the papers train and score."""

from functools import cache

from sacremoses import MosesDetokenizer, MosesTokenizer

from fairseq_ext.text.languages import standard_code


def tokenise(text: str, language: str, split_dashes: bool = False, escape: bool = True) -> str:
    return _tokeniser(language).tokenize(text, split_dashes, return_str=True, escape=escape)


def detokenise(text: str, language: str) -> str:
    return _detokeniser(language).detokenize(text.split())


@cache
def _tokeniser(language: str) -> MosesTokenizer:
    return MosesTokenizer(standard_code(language))


@cache
def _detokeniser(language: str) -> MosesDetokenizer:
    return MosesDetokenizer(standard_code(language))
