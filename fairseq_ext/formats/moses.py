"""Moses's tokenisation, on which the papers train and score."""

from functools import cache

from sacremoses import MosesDetokenizer, MosesTokenizer

from fairseq_ext.formats.languages import standard_code


def tokenise(text: str, language: str) -> str:
    return _tokeniser(language).tokenize(text, return_str=True)


def detokenise(text: str, language: str) -> str:
    return _detokeniser(language).detokenize(text.split())


@cache
def _tokeniser(language: str) -> MosesTokenizer:
    return MosesTokenizer(standard_code(language))


@cache
def _detokeniser(language: str) -> MosesDetokenizer:
    return MosesDetokenizer(standard_code(language))
