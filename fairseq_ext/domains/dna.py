"""DeepBind on tables of DNA sequences, as ``SP1.train.seq.gz`` and ``SP1.test.seq.gz``."""

from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from random import Random

import torch
from torch import Tensor, nn
from torch.nn.functional import conv1d, mse_loss
from torch.nn.utils.rnn import pad_sequence

from fairseq_ext.domains.base import Domain, hold_out
from fairseq_ext.errors import UserError
from fairseq_ext.text.lines import read_lines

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
                rng = Random(0)
                rows += [(shuffle_dinucleotides(bases, rng), 0.0) for bases, _ in rows]
        padded = pad_sequence([torch.zeros(_MOTIF).long(), *(b for b, _ in rows)], batch_first=True)
        return padded[1:], torch.tensor([bound for _, bound in rows])

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return mse_loss(outputs, targets.to(outputs))

    score = loss


def shuffle_dinucleotides(bases: Tensor, rng: Random) -> Tensor:
    """Draw a sequence [T] in which each base follows each other one as often as in `bases`.

    DeepBind's test sets are shuffled so. After a plain shuffle, counting CG would tell the copies
    apart, and the network would learn no motif.
    """
    if len(bases) < 2:
        return bases
    sequence = bases.tolist()
    followers: dict[int, list[int]] = defaultdict(list)
    for base, follower in pairwise(sequence):
        followers[base].append(follower)
    last_exits = _exits_towards(sequence[-1], followers, rng)
    for base, own in followers.items():
        rng.shuffle(own)
        if base in last_exits:
            own.insert(0, own.pop(own.index(last_exits[base])))
    walk = sequence[:1]
    while followers[walk[-1]]:
        walk.append(followers[walk[-1]].pop())
    return torch.tensor(walk)


def _exits_towards(end: int, followers: dict[int, list[int]], rng: Random) -> dict[int, int]:
    """Draw a tree of steps that leads to `end`. A walk that takes these last uses every step."""
    exits, in_tree = {}, {end}
    for start in followers:
        base = start
        while base not in in_tree:  # coming back to a base erases the loop
            exits[base] = rng.choice(followers[base])
            base = exits[base]
        base = start
        while base not in in_tree:
            in_tree.add(base)
            base = exits[base]
    return exits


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
