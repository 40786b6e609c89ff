"""Gives a model the gates that its flags ask for."""

from collections.abc import Mapping
from contextlib import suppress

from fairseq_ext.callbacks.blueprint import Blueprint
from fairseq_ext.callbacks.depth.flags import GateFlags
from fairseq_ext.methods.depth.gate_types import GATE_TYPES
from fairseq_ext.methods.depth.gates import Gates
from fairseq_ext.methods.depth.languages import LanguageScores
from fairseq_ext.methods.depth.nesting import FIXED_RANKINGS, NestedGates
from fairseq_ext.methods.depth.opening import OpeningGates, OpeningNestedGates
from fairseq_ext.methods.depth.published import PublishedGates
from fairseq_ext.methods.depth.routing import InputGates
from fairseq_ext.methods.depth.schedule import Schedule
from fairseq_ext.methods.depth.scores import ScoreTable
from fairseq_ext.methods.depth.selection import rank_layers
from fairseq_ext.models.base import DeepModel, stacks_of
from fairseq_ext.models.flags import declared_in, read_flags
from fairseq_ext.nn.rows import row_name
from fairseq_ext.text.languages import Pair


def choose_stacks(flags: GateFlags, stacks: tuple[str, ...]) -> None:
    """Settle which of the model's `stacks` have gates."""
    if flags.train_depths is not None and not flags.encoder_latent_layer:
        flags.decoder_latent_layer = True
    if len(stacks) == 1:  # a language model takes the gates of either, with a row for each language
        is_gated = bool(flags.gated_stacks())
        flags.encoder_latent_layer = is_gated and "encoder" in stacks
        flags.decoder_latent_layer = is_gated and "decoder" in stacks
        if flags.gates_from == "table":  # any other is refused, and needs no second reason
            flags.gates_by = "target"


def count_depths(flags: GateFlags, blueprint: Blueprint) -> None:
    """Write the trained depths as plain counts, which keep their meaning when layers are cut."""
    if flags.train_depths is None:
        return
    with suppress(ValueError):  # it is reported with the other conflicts
        counts = [flags.nested_depths(s, blueprint.stack(s).layers) for s in flags.gated_stacks()]
        if len(counts) == 2 or flags.encoder_train_depths is None:
            # Where two percentages give the decoder one count, the encoder takes its greater.
            _write_depths(flags, dict(sorted(zip(counts[-1], counts[0], strict=True))))
    target = flags.decoder_target_layers or flags.target_layers
    if flags.encoder_target_layers is None and len(flags.gated_stacks()) == 2:
        with suppress(ValueError):
            flags.encoder_target_layers = _encoder_depths(flags).get(target or 0)


def _write_depths(flags: GateFlags, of_encoder: Mapping[int, int]) -> None:
    """`of_encoder` maps each of the model's depths to the encoder's."""
    depths, own = (",".join(map(str, each)) for each in (of_encoder, of_encoder.values()))
    flags.train_depths, flags.encoder_train_depths = depths or None, None if own == depths else own


def _encoder_depths(flags: GateFlags) -> dict[int, int]:
    """Map each of the model's depths to the encoder's, if those differ."""
    if flags.encoder_train_depths is None:
        return {}
    counts = (
        map(int, str(each).split(",")) for each in (flags.train_depths, flags.encoder_train_depths)
    )
    return dict(zip(*counts, strict=True))


def keep_depths_within(model_flags: dict[str, object], gates: Gates, layers: set[int]) -> None:
    """Strike from the flags of an export each trained depth that needs more than its `layers`."""
    flags, ranking = read_flags(GateFlags, model_flags), rank_layers(gates.logits())
    depths = map(int, flags.train_depths.split(",")) if flags.train_depths else ()
    kept = [k for k in depths if layers >= set(ranking[:, : gates.own_depth(k)].flatten().tolist())]
    _write_depths(flags, {k: _encoder_depths(flags).get(k, k) for k in kept})
    if not kept:
        flags.ranking = GateFlags.ranking
    model_flags |= {each.name: getattr(flags, each.name) for each in declared_in(GateFlags)}


def add_gates(model: DeepModel, pairs: list[Pair]) -> None:
    flags = read_flags(GateFlags, model.args).or_as_released()
    rows = [row_name(str(pair), flags.gates_by) for pair in pairs]
    for name in flags.gated_stacks():
        stack = stacks_of(model)[name]
        if flags.gates_from == "input" and name == "decoder":
            width = model.args.encoder_embed_dim
            stack.gates = _make_input_gates(flags, rows, len(stack.layers), width)
        else:
            stack.gates = _make_gates(flags, name, rows, len(stack.layers))
        stack.gates.gate_type = GATE_TYPES[flags.gate_type]()
        for layer in stack.layers:
            layer.is_gated_whole = not layer.normalize_before and flags.post_norm_gate == "layer"


def _make_input_gates(flags: GateFlags, rows: list[str], layers: int, width: int) -> InputGates:
    assert flags.gate_lr_scale is not None and flags.gate_init is not None
    return InputGates(
        rows,
        layers,
        flags.phases(Schedule()),
        width,
        depth=flags.target_depth("decoder", layers),
        tau=flags.sampling_tau,
        lr_scale=flags.gate_lr_scale,
        initial_logit=flags.gate_init,
        starts_open=flags.starts_open,
    )


def _make_gates(flags: GateFlags, stack: str, rows: list[str], layers: int) -> Gates:
    assert flags.gate_lr_scale is not None and flags.gate_init is not None
    phases, depth = flags.phases(Schedule()), flags.target_depth(stack, layers)
    scores = LanguageScores if flags.gates_from == "language" else ScoreTable
    if flags.train_depths is None:
        usual = OpeningGates if flags.starts_open else Gates
        return (PublishedGates if flags.is_published else usual)(
            rows,
            layers,
            phases,
            depth=depth,
            tau=flags.sampling_tau,
            lr_scale=flags.gate_lr_scale,
            initial_logit=flags.gate_init,
            soft_select=flags.soft_select,
            scores=scores,
        )
    rule = FIXED_RANKINGS.get(flags.ranking)
    return (OpeningNestedGates if flags.starts_open else NestedGates)(
        rows,
        layers,
        phases,
        set(flags.nested_depths(stack, layers)),
        follows=_encoder_depths(flags) if stack == "encoder" else None,
        depth=depth,
        tau=flags.sampling_tau,
        lr_scale=flags.gate_lr_scale,
        fixed_ranking=None if rule is None else rule(layers),
        scores=scores,
    )
