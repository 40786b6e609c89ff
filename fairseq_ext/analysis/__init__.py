"""Scores, and views of what a model learned."""

from fairseq_ext import aliases


def __getattr__(name: str) -> object:
    return aliases.submodule(__name__, name)
