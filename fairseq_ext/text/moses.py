"""Moses's tokenisation, on which the papers train and score."""

from functools import cache

from sacremoses import MosesDetokenizer, MosesPunctNormalizer, MosesTokenizer

from fairseq_ext.text.languages import standard_code


def normalise(text: str, language: str) -> str:
    """Give quotation marks, dashes and the spaces around punctuation one form."""
    return _normaliser(language).normalize(text)


def tokenise(text: str, language: str, split_dashes: bool = False, escape: bool = True) -> str:
    return _tokeniser(language).tokenize(text, split_dashes, return_str=True, escape=escape)


def detokenise(text: str, language: str) -> str:
    return _detokeniser(language).detokenize(text.split())


@cache
def _normaliser(language: str) -> MosesPunctNormalizer:
    return MosesPunctNormalizer(standard_code(language))


@cache
def _tokeniser(language: str) -> MosesTokenizer:
    return MosesTokenizer(standard_code(language))


@cache
def _detokeniser(language: str) -> MosesDetokenizer:
    return MosesDetokenizer(standard_code(language))
