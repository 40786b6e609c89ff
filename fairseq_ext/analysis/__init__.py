"""Scores, and views of what a model learned."""

from fairseq_ext.lazy import submodule


def __getattr__(name: str) -> object:
    return submodule(__name__, name)
