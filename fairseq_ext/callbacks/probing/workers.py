"""Lets the workers of a run share each probe: all hold the same weights, and each takes a part."""

from dataclasses import dataclass

from fairseq.distributed import utils as distributed
from torch import Tensor


@dataclass(frozen=True)
class Workers:
    count: int = 1
    rank: int = 0

    @classmethod
    def of_this_run(cls) -> "Workers":
        return cls(distributed.get_global_world_size(), distributed.get_global_rank())

    @property
    def share(self) -> slice:
        """This worker takes these of a probe's sentences."""
        return slice(self.rank, None, self.count)

    def add_up(self, tensor: Tensor) -> Tensor:
        """Sum `tensor` over the workers, in place. All of them must call this together."""
        if self.count > 1:
            distributed.all_reduce(tensor, distributed.get_global_group())
        return tensor
