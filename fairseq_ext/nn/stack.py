"""Runs a stack's layers, and skips those that gates or LayerDrop close."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from fairseq.models.transformer.transformer_config import EncDecBaseConfig, TransformerConfig
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from fairseq_ext.errors import UserError
from fairseq_ext.methods.depth.gates import Gates, Gating
from fairseq_ext.methods.host import upload
from fairseq_ext.methods.labels import Labels
from fairseq_ext.methods.muir import Pool
from fairseq_ext.methods.residuals import LayerHistory
from fairseq_ext.models.residuals import make_norm
from fairseq_ext.nn.compiled import run_compiled
from fairseq_ext.nn.dropout import Dropout
from fairseq_ext.nn.layer import Context, Layer

_WORTH_SETTING_APART = 2**13  # with fewer closed elements, a second call costs more than it saves


def row_name(pair: str, gates_by: str) -> str:
    """Name a pair's row: ``en-es``, or ``en-*`` or ``*-es`` where rows belong to languages."""
    source, target = pair.split("-")
    return {"pair": pair, "source": f"{source}-*", "target": f"*-{target}"}[gates_by]


def row_names(pairs: Sequence[str], gates_by: str) -> Labels:
    return Labels.of(pairs).renamed(partial(row_name, gates_by=gates_by))


class RowsOfWeights:
    """Under MUiR, the languages that have their own contexts, and so their own weights."""

    def __init__(self, pool: Pool, by: str) -> None:
        self.pool, self.by = pool, by

    def select(self, pair: str) -> None:
        row, known = row_name(pair, self.by), self.pool.sharing.rows
        if row not in known:
            raise UserError(f"this model has no weights for {pair}, only for {', '.join(known)}")
        self.pool.row = row

    def groups(self, pairs: Sequence[str]) -> list[np.ndarray]:
        """Group the sentences that share their weights."""
        rows = row_names(pairs, self.by)
        return [np.flatnonzero(rows.ids == index) for index in range(len(rows.names))]


class Stack(nn.Module):
    """What the encoder and the decoder have in common."""

    cfg: TransformerConfig
    padding_idx: int
    layers: nn.ModuleList
    gates: Gates | None
    rows_of_weights: RowsOfWeights | None = None
    default_pair: str | None = None
    """This pair is used when a caller names none."""
    compiles_layers = False
    """If set, training runs the layers through ``torch.compile``."""

    if TYPE_CHECKING:  # the rest comes from fairseq's classes, which have no types

        def __getattr__(self, name: str) -> Any: ...

    def finish_stack(self, sizes: EncDecBaseConfig) -> None:
        """Call this after the stock constructor."""
        # The stock list for LayerDrop hides layers from whoever iterates over it.
        self.layers = nn.ModuleList(self.layers.children())
        self.layerdrop = sizes.layerdrop
        self.gates = None
        stock: Any = self.dropout_module
        self.dropout_module: nn.Module = Dropout(stock.p, stock.module_name)
        norm = partial(make_norm, self.cfg, sizes.embed_dim)
        for name in ("layernorm_embedding", "layer_norm"):
            if getattr(self, name) is not None:
                setattr(self, name, norm(final=name == "layer_norm"))
        self.history = LayerHistory(len(self.layers), norm) if self.cfg.residual == "dlcl" else None

    def each_layer(self) -> list[Layer]:
        return cast(list[Layer], list(self.layers))

    def gating(self, pairs: Sequence[str] | None, sentences: int) -> Gating | None:
        """Return each sentence's gates, given its pair; a model of one row needs no `pairs`."""
        return None if self.gates is None else self.gates(self.gate_rows(pairs, sentences))

    def gate_rows(self, pairs: Sequence[str] | None, sentences: int) -> Sequence[str]:
        """Name the row of gates of each sentence."""
        assert self.gates is not None
        known = self.gates.names
        if pairs is None and self.default_pair is not None:
            pairs = [self.default_pair] * sentences
        if pairs is None and len(known) == 1:
            return known * sentences
        names = row_names(pairs or (), self.cfg.gates_by)
        if len(names) != sentences or not all(map(self.gates.rows.knows, names.names)):
            raise UserError(f"`pairs` must name each sentence's pair, among {', '.join(known)}")
        return names

    def run_layers(
        self, x: Tensor, context: Context, pairs: Sequence[str] | None, gating: Gating | None = None
    ) -> Iterable[Tensor]:
        """Give x [B, T, C] as it is after each layer. The `gating` is by default the pairs'."""
        gating, rows = gating or self.gating(pairs, len(x)), self.rows_of_weights
        if rows is None or len(rows.pool.sharing.rows) == 1:
            return self._run(x, context, gating)
        if pairs is None and self.default_pair is None:
            raise UserError("`pairs` must name each sentence's pair")
        pairs = pairs or [str(self.default_pair)] * len(x)
        groups, outputs = rows.groups(pairs), []
        if len(groups) == 1:
            rows.select(pairs[0])
            return self._run(x, context, gating)
        context.alignments = None
        for group in groups:
            rows.select(pairs[group[0]])
            own, gates = upload(group, x.device), gating and gating.select(group)
            outputs.append(list(self._run(x.index_select(0, own), context.select(own), gates)))
        order = upload(np.concatenate(groups).argsort(), x.device)
        return [torch.cat(parts).index_select(0, order) for parts in zip(*outputs, strict=True)]

    def _run(self, x: Tensor, context: Context, gating: Gating | None) -> Iterator[Tensor]:
        dropping = self.training and self.layerdrop > 0
        dropped = (torch.rand(len(self.layers)) < self.layerdrop).tolist() if dropping else None
        gates = () if gating is None else gating.values.to(x.dtype).T[..., None, None].unbind()
        kept = None if gating is None else gating.kept
        users = None if kept is None else kept.sum(0).tolist()
        # Elsewhere, learning which gates the noise has opened would mean waiting for the device.
        is_hard = gating is not None and gating.is_hard and x.is_cpu and not self.compiles_layers
        can_split = context.cache is None and context.alignments is None
        outputs: list[Tensor] = []
        if self.history is not None:
            x = self.history(outputs, x)
        for index, layer in enumerate(self.each_layer()):
            if dropped and dropped[index]:
                pass
            elif gating is None or (users and users[index] == len(x)):
                x = self._call(layer, x, context)
            elif users and users[index] == 0:
                x = layer.closed(x)
            elif kept is not None and can_split:
                own = upload(np.flatnonzero(kept[:, index]), x.device)
                x = self._call_on_some(layer, x, context, own)
            elif is_hard and can_split and layer.vanishes_when_closed:
                x = self._call_hard(layer, x, context, gates[index])
            else:
                x = self._call(layer, x, context, gates[index])
            if self.history is not None:
                x = self.history(outputs, x)
            yield x

    def _call_on_some(self, layer: Layer, x: Tensor, context: Context, users: Tensor) -> Tensor:
        changed = self._call(layer, x.index_select(0, users), context.select(users))
        return layer.closed(x).index_copy(0, users, changed)

    def _call_hard(self, layer: Layer, x: Tensor, context: Context, gate: Tensor) -> Tensor:
        """Equals ``layer(x, context, gate)``, but the closed sentences take no backward pass.

        Their gates' gradient needs only the layer's forward pass, and nothing else has any.
        """
        is_closed = gate.detach().flatten().eq(0).numpy()
        sizes = [len(x) - (closed := int(is_closed.sum())), closed]
        if closed == len(x) or closed * x.shape[1:].numel() < _WORTH_SETTING_APART:
            return self._call(layer, x, context, gate)
        order = torch.from_numpy(is_closed.argsort(kind="stable"))
        (users, others), (opened, shut), (ones, zeros) = (
            each.split(sizes) for each in (order, x.index_select(0, order), gate[order])
        )
        opened = self._call(layer, opened, context.select(users), ones)
        shut = torch.addcmul(shut, layer.slope_when_closed(shut, context.select(others)), zeros)
        return torch.cat([opened, shut]).index_select(0, order.argsort())

    def _call(self, layer: Layer, x: Tensor, *rest: Any) -> Tensor:
        run: Callable[..., Tensor] = layer
        if self.training and self.compiles_layers:
            run = partial(run_compiled, layer, has_gates=self.gates is not None)
        if not (self.training and self.cfg.checkpoint_activations):
            return run(x, *rest)
        offload = self.cfg.offload_activations
        with torch.autograd.graph.save_on_cpu(x.is_cuda) if offload else nullcontext():
            return checkpoint(run, x, *rest, use_reentrant=False)
