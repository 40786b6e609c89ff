"""DeepBind on tables of DNA sequences, as ``SP1.train.seq.gz`` and ``SP1.test.seq.gz``."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv1d, mse_loss
from torch.nn.utils.rnn import pad_sequence

from fairseq_ext.domains.base import Domain, hold_out
from fairseq_ext.errors import UserError
from fairseq_ext.formats.lines import read_lines

_BASES = {base: index for index, base in enumerate("NACGT")} | {"U": 4}
_WIDTH, _MOTIF = 256, 24


class DeepBind(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(5, _WIDTH, padding_idx=_BASES["N"])
        nn.init.uniform_(self.embedding.weight[1:], -0.1, 0.1)
        self.conv = nn.Conv1d(_WIDTH, _WIDTH, _MOTIF)
        self.dense = nn.Linear(_WIDTH, _WIDTH)
        self.output = nn.Linear(_WIDTH, 1)

    def forward(self, bases: Tensor) -> Tensor:
        """Map sequences of bases [B, T] to how strongly each binds [B]."""
        # The same as the convolution of the embeddings, over 5 channels in place of 256.
        alphabet = torch.arange(self.embedding.num_embeddings, device=bases.device)
        kernels = self.embedding(alphabet) @ self.conv.weight
        present = (bases[:, None] == alphabet[:, None]).to(kernels.dtype)
        motifs = conv1d(present, kernels, self.conv.bias).amax(-1).relu()
        return self.output(self.dense(motifs).relu())[:, 0]


class Binding(Domain, key="dna"):
    """Where the training file holds only bound sequences, a shuffled copy of each is unbound."""

    metric = "squared_error"

    @staticmethod
    def network(outputs: int) -> nn.Module:
        return DeepBind()

    def examples(self, split: str) -> tuple[Tensor, Tensor]:
        part = "test" if split == "test" else "train"
        paths = [
            path for path in sorted(self.path.glob("*")) if part in path.name.lower().split(".")
        ]
        if len(paths) != 1:
            raise UserError(
                f"{self.path} must hold one file such as SP1.{part}.seq, not {len(paths)}"
            )
        rows = _read(paths[0])
        if split != "test":
            rows = [rows[index] for index in hold_out(split, len(rows))]
            if all(bound == 1 for _, bound in rows):
                rng = np.random.default_rng(0)
                rows += [(bases[rng.permutation(len(bases))], 0.0) for bases, _ in rows]
        padded = pad_sequence([torch.zeros(_MOTIF).long(), *(b for b, _ in rows)], batch_first=True)
        return padded[1:], torch.tensor([bound for _, bound in rows])

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return mse_loss(outputs, targets.to(outputs))

    score = loss


def _read(path: Path) -> list[tuple[Tensor, float]]:
    lines = ((n, line) for n, line in enumerate(read_lines(path), 1) if line.strip())
    table = ((n, [cell.strip(' "').upper() for cell in line.split("\t")]) for n, line in lines)
    _, header = next(table, (0, []))
    if not {"SEQ", "BOUND"} <= set(header):
        raise UserError(f"{path} must start with the tab-separated names seq and Bound")
    rows = []
    for number, cells in table:
        try:
            bases = [_BASES[base] for base in cells[header.index("SEQ")]]
            rows.append(
                (torch.tensor(bases, dtype=torch.long), float(cells[header.index("BOUND")]))
            )
        except (KeyError, IndexError, ValueError):
            raise UserError(
                f"{path}, line {number}, needs a sequence of ACGTN and a number"
            ) from None
    if len(rows) < 2:
        raise UserError(f"{path} holds too few sequences")
    return rows
