"""Finds the embedding tables of any model."""

from torch import Tensor, nn


def embedding_tables(model: nn.Module) -> list[Tensor]:
    tables = {id(m.weight): m.weight for m in model.modules() if isinstance(m, nn.Embedding)}
    return list(tables.values())
