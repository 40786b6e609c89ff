"""Gives a model the gates that its flags ask for."""

from argparse import Namespace
from contextlib import suppress

from fairseq_ext.callbacks.depth.flags import GateFlags, parse_depths
from fairseq_ext.methods.depth.gates import Gates
from fairseq_ext.methods.depth.languages import LanguageScores
from fairseq_ext.methods.depth.nesting import FIXED_RANKINGS, NestedGates
from fairseq_ext.methods.depth.opening import OpeningGates, OpeningNestedGates
from fairseq_ext.methods.depth.routing import InputGates
from fairseq_ext.methods.depth.schedule import Schedule
from fairseq_ext.methods.depth.scores import ScoreTable
from fairseq_ext.methods.depth.selection import rank_layers
from fairseq_ext.models.base import DeepModel, stacks_of
from fairseq_ext.models.flags import read_flags
from fairseq_ext.nn.stack import row_name
from fairseq_ext.text.languages import Pair


def choose_stacks(args: Namespace, stacks: tuple[str, ...]) -> None:
    """Settle which of the model's `stacks` have gates, and write --train-depths as plain counts."""
    is_nested = args.train_depths is not None
    if is_nested and not args.encoder_latent_layer:
        args.decoder_latent_layer = True
    if len(stacks) == 1:  # a language model takes the gates of either, with a row for each language
        is_gated = args.encoder_latent_layer or args.decoder_latent_layer
        args.encoder_latent_layer = is_gated and "encoder" in stacks
        args.decoder_latent_layer = is_gated and "decoder" in stacks
        if args.gates_from == "table":  # any other is refused, and needs no second reason
            args.gates_by = "target"
    if is_nested:
        layers = args.decoder_layers if args.decoder_latent_layer else args.encoder_layers
        with suppress(ValueError):  # it is reported with the other conflicts
            args.train_depths = ",".join(map(str, parse_depths(args.train_depths, layers)))


def keep_depths_within(args: Namespace, gates: Gates, layers: set[int]) -> None:
    """Strike from the flags of an export each trained depth that needs more than its `layers`."""
    ranking, left = rank_layers(gates.logits()), str(args.train_depths).split(",")
    whole = (k for k in gates.trained_depths if layers >= set(ranking[:, :k].flatten().tolist()))
    args.train_depths = ",".join(depth for depth in map(str, whole) if depth in left) or None
    if args.train_depths is None:
        args.ranking = GateFlags.ranking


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
        return (OpeningGates if flags.starts_open else Gates)(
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
        parse_depths(flags.train_depths, layers),
        depth=depth,
        tau=flags.sampling_tau,
        lr_scale=flags.gate_lr_scale,
        fixed_ranking=None if rule is None else rule(layers),
        scores=scores,
    )
