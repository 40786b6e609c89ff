"""The pool of modules, and the weights that it generates. L locations, blocks of m x n."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag
from torch.nn.utils import parametrize

from fairseq_ext.methods.generated import ByIndex, WeightGenerator
from fairseq_ext.methods.host import upload
from fairseq_ext.methods.muir.blocks import Site, assemble, cut
from fairseq_ext.methods.muir.search import AlignmentSearch
from fairseq_ext.methods.muir.settings import Plan, Sharing
from fairseq_ext.methods.rates import with_unscaled_gradient


class Pool(WeightGenerator):
    """The block at location l is the sum over j of contexts[l, j] * modules[alignment[l], j].

    In training mode a challenged block is the mixture of its candidates. In eval mode the
    alignment is the one that a commit would fix.
    """

    method = "MUiR"

    def __init__(self, sites: list[Site], plain: list[str], sharing: Sharing, plan: Plan) -> None:
        super().__init__()
        self.sites, self.plain, self.sharing = sites, plain, sharing
        self.rows, self.row = sharing.rows, sharing.rows[0]
        """The contexts of this row generate the weights."""
        self.copies = len(sharing.copies)
        self.copy = self.copies - 1
        """The locations of this copy generate the weights."""
        self._cache: dict[str, list[Tensor]] = {}
        self._cached_for: object = None
        self._given: Mapping[str, ByIndex] | None = None

        weights = [getattr(site.module, site.attribute).detach() for site in sites]
        blocks = [cut(weight, sharing.block) for weight in weights]
        self.sizes = [len(each) for each in blocks]
        """This counts the locations of each site."""
        first, copies = self._first_alignment(), self.copies
        alignment = torch.cat([first + copy * len(first) for copy in range(copies)])
        if sharing.has_contexts:
            self.lr_scale, c = sharing.lr_scale, sharing.context
            modules = torch.randn(len(alignment), c, blocks[0].size(1)).to(blocks[0]) * c**-0.5
            spreads = torch.cat([each.std(correction=0).expand(len(each)) for each in blocks])
            self.contexts: Tensor | None = nn.Parameter(
                spreads[None, :, None].repeat(len(sharing.rows), copies, c)
            )
        else:
            self.lr_scale, self.contexts = 1.0, None
            first_users = torch.zeros(int(alignment.max()) + 1, dtype=torch.long).scatter_reduce(
                0, alignment, torch.arange(len(alignment)), "amin", include_self=False
            )
            modules = torch.cat(blocks * copies)[first_users, None]
        self.scaled_modules = nn.Parameter(modules / self.lr_scale)
        self.search = AlignmentSearch(alignment, len(modules), sharing.challengers, plan).to(
            modules.device
        )
        self.adapters = nn.ModuleList(
            _Adapter(weight, sharing.adapter_rank)
            for weight in weights
            if sharing.mode == "adapters"
        )

    def _first_alignment(self) -> Tensor:
        if self.sharing.mode == "search":
            return torch.arange(sum(self.sizes))
        by_model = dict.fromkeys((site.model for site in self.sites), 0)
        for site, size in zip(self.sites, self.sizes, strict=True):
            by_model[site.model] += size
        return torch.cat([torch.arange(size) for size in by_model.values()])

    def blocks(self, row: str, mixed: bool = False) -> Tensor:
        """Return all blocks of `row`, of shape [L, m * n], in fp32 under half precision."""
        modules = with_unscaled_gradient(self.scaled_modules, self.lr_scale)
        if self.contexts is None:
            return modules[:, 0].index_select(0, self.search.candidates[:, 0])
        contexts = self.contexts[self.sharing.rows.index(row)].to(modules.dtype) * self.lr_scale
        starts = torch.arange(len(contexts), device=modules.device)
        if mixed and self.search.under_way:
            locations, chosen, shares = self.search.mixture()
            contexts = contexts.index_select(0, locations) * shares[:, None]
            starts = torch.searchsorted(locations, starts)
        else:
            chosen = self.search.alignment()
        c = modules.size(1)
        slices = chosen[:, None] * c + torch.arange(c, device=modules.device)
        # One fused gather and sum, which never holds a copy of the modules.
        return embedding_bag(
            slices.flatten(),
            modules.flatten(0, 1),
            starts * c,
            mode="sum",
            per_sample_weights=contexts.flatten(),
        )

    def generate(self, row: str, mixed: bool = False) -> list[Tensor]:
        """Return the weight of each site, with the challengers `mixed` in on request."""
        blocks = self.blocks(row, mixed).to(self.scaled_modules.dtype)
        blocks = blocks.chunk(len(self.sharing.copies))[self.copy]
        if blocks.requires_grad:
            blocks.register_hook(lambda _: self.forget())  # the backward pass frees their graph
        weights = [
            assemble(own, site.shape, self.sharing.block)
            for site, own in zip(self.sites, blocks.split(self.sizes), strict=True)
        ]
        for index, adapter in enumerate(self.adapters):
            weights[index] = adapter(weights[index])
        return weights

    def weights(self) -> ByIndex:
        """Return the present row's weights, generated once for a backward pass or all inference."""
        if self._given is not None:
            return self._given[self.row]
        own = self.parameters(recurse=False)
        state = self.training, self.copy, [(p._version, p.data_ptr()) for p in own]
        # Weights with a graph serve as well where none is needed, as for a closed layer.
        has_graph = torch.is_grad_enabled()
        is_at_hand = self._cached_for == (True, state) and self.row in self._cache
        if not is_at_hand and self._cached_for != (has_graph, state):
            self._cache, self._cached_for = {}, (has_graph, state)
        if self.row not in self._cache:
            # Activation checkpointing must not drop what it will not compute a second time.
            with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved):
                self._cache[self.row] = self.generate(self.row, mixed=self.training)
        return self._cache[self.row]

    def forget(self) -> None:
        """Call after changing the pool's tensors through ``.data``, which torch does not notice."""
        self._cache = {}

    @contextmanager
    def given(self, weights: Mapping[str, ByIndex]) -> Iterator[None]:
        """For a while, the models use these `weights` for each row."""
        self._given = weights
        try:
            yield
        finally:
            self._given = None

    @torch.no_grad()
    def step(self, optimizer: torch.optim.Optimizer | None = None) -> tuple[Tensor, Tensor]:
        """Call after each step of the `optimizer`, whose moments a fresh module must lose.

        Returns the slots that were drawn afresh, and their new rows of `scaled_modules`.
        """
        self.forget()
        modules = self.scaled_modules
        slots = self.search.lots[:0] if self.contexts is None else self.search.advance()
        if not len(slots):
            return slots, modules[:0]
        noise = self.search.random(1).standard_normal((len(slots), *modules.shape[1:]), "float32")
        values = upload(noise, modules.device) * modules.size(1) ** -0.5 / self.lr_scale
        modules[slots] = values.to(modules.dtype)
        for moment in optimizer.state.get(modules, {}).values() if optimizer else ():
            if isinstance(moment, Tensor) and moment.shape == modules.shape:
                moment.index_fill_(0, slots, 0)
        return slots, values

    def users(self) -> Tensor:
        """Count the locations that use each slot."""
        alignment = self.search.alignment()  # unlike this sum, `bincount` waits for the device
        return alignment.new_zeros(self.search.slots).index_add_(
            0, alignment, torch.ones_like(alignment)
        )

    def modules_in_use(self) -> int:
        return int(self.users().count_nonzero())

    def parameters_in_use(self) -> int:
        """Count the contexts and adapters, plus the sum over modules of min(users, c) * m * n."""
        _, c, area = self.scaled_modules.shape
        private = sum(p.numel() for p in self.parameters() if p is not self.scaled_modules)
        return private + int((self.users() * len(self.sharing.rows)).clamp(max=c).sum()) * area

    def shared_slots(self, alignment: Tensor) -> Tensor:
        """Return a mask [slots] of the modules that cost less to store than their users' blocks."""
        users = alignment.bincount(minlength=self.search.slots) * len(self.rows)
        return users > (0 if self.contexts is None else self.sharing.context)

    @torch.no_grad()
    def compact_state(self, prefix: str = "") -> dict[str, Tensor]:
        alignment = self.search.alignment()
        shared = self.shared_slots(alignment)
        packed = {"alignment": alignment.int(), "modules": self.scaled_modules[shared]}
        if self.contexts is not None:
            inlined = ~shared[alignment]
            packed["contexts"] = self.contexts[:, ~inlined]
            packed["blocks"] = torch.stack([self.blocks(row)[inlined] for row in self.rows])
        state = {f"{prefix}compact.{name}": tensor for name, tensor in packed.items()}
        return state | self.adapters.state_dict(prefix=f"{prefix}adapters.")

    def expand(self) -> None:
        """Give the models plain weights again, those of the present row. The pool is then spent."""
        with torch.no_grad():
            weights = [weight.clone().requires_grad_() for weight in self.generate(self.row)]
        with self.given({self.row: weights}):
            for site in self.sites:
                parametrize.remove_parametrizations(site.module, site.attribute)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_cache": {}}  # a graph cannot be copied

    def extra_repr(self) -> str:
        return f"{sum(self.sizes)} locations, {self.sharing}"


class _Adapter(nn.Module):
    """A private path of low rank beside a shared weight: W + up @ down, where up starts at 0."""

    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        inputs = weight[0].numel()
        self.down = nn.Parameter(torch.randn(rank, inputs).to(weight) * inputs**-0.5)
        self.up = nn.Parameter(weight.new_zeros(len(weight), rank))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + (self.up @ self.down).view_as(weight)
