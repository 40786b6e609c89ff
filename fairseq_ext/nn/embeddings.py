"""Tables of embeddings."""

import torch
from torch import Tensor, nn

from fairseq_ext.nn.config import StackConfig


def word_table(config: StackConfig) -> nn.Embedding:
    table = nn.Embedding(config.words, config.width, config.padding_index)
    initialise_table(table)
    return table


@torch.no_grad()
def initialise_table(table: nn.Embedding) -> None:
    """Give each row a length of about 1, and the padding's row zeros."""
    nn.init.normal_(table.weight, std=table.embedding_dim**-0.5)
    table.weight[table.padding_idx] = 0


def embedding_tables(model: nn.Module) -> list[Tensor]:
    """List the tables of any model, each shared one once."""
    tables = {id(m.weight): m.weight for m in model.modules() if isinstance(m, nn.Embedding)}
    return list(tables.values())
