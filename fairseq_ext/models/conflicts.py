"""Flags of the model that cannot work, or not together. Each function yields the reasons."""

import difflib
from collections.abc import Collection, Iterator

from fairseq_ext.methods.norms import NORM_TYPES, NORMS
from fairseq_ext.models.config import MODEL_FLAGS, STACKS, UNSUPPORTED, MethodConfig
from fairseq_ext.models.flags import Section, broken_rules, flag, read_flags, values_of


def model_conflicts(args: Section) -> Iterator[str]:
    given, ours = values_of(args), read_flags(MethodConfig, args)
    for name in UNSUPPORTED:
        if given.get(name):
            yield f"{flag(name)} works only with fairseq's own layers: use --arch transformer"
    for kind in MODEL_FLAGS:
        yield from broken_rules(read_flags(kind, args))
    pre_norm = [stack for stack in STACKS if given[f"{stack}_normalize_before"]]
    for stack in STACKS:
        heads = given[f"{stack}_attention_heads"]
        if ours.post_norm and stack in pre_norm:
            yield f"--post-norm contradicts --{stack}-normalize-before"
        if heads < 1 or (given[f"{stack}_embed_dim"] % heads and not ours.head_width):
            yield f"--{stack}-embed-dim must be a multiple of --{stack}-attention-heads"
    has_other_positions = any(given[f"{stack}_learned_pos"] for stack in STACKS)
    has_no_positions = given["no_token_positional_embeddings"]
    if ours.sinusoids != "fairseq" and (has_other_positions or has_no_positions):
        yield f"--sinusoids {ours.sinusoids} needs fixed positions in both stacks"
    if ours.relative_buckets and (has_other_positions or ours.sinusoids != "fairseq"):
        yield "--relative-buckets takes the place of learned positions and of --sinusoids"
    if ours.relative_buckets and ours.relative_distance < ours.relative_buckets:
        yield "--relative-distance must be at least --relative-buckets"
    if ours.ffn_glu and ours.residual == "fixup":
        yield "--residual fixup has its own feed-forward block, so it cannot take --ffn-glu"
    if ours.share_input_embeddings and given["encoder_embed_dim"] != given["decoder_embed_dim"]:
        yield "--share-input-embeddings needs stacks of one width"
    for name in ("output_bias", "shun_padding"):
        if given[name] and given["adaptive_softmax_cutoff"]:
            yield f"{flag(name)} has no place in an adaptive softmax"
    if given["tie_adaptive_weights"]:
        yield "--tie-adaptive-weights needs an adaptive input, which only --arch transformer_lm has"
    yield from _norm_conflicts(ours, pre_norm)
    yield from _residual_conflicts(ours, args, pre_norm)


def _norm_conflicts(ours: MethodConfig, pre_norm: list[str]) -> Iterator[str]:
    if ours.norm_type not in NORMS:
        yield "a norm from a package of your own needs --user-dir with that package"
    if ours.norm_type in NORM_TYPES and ours.norm_type != "adanorm":
        if ours.adanorm_scale != MethodConfig.adanorm_scale:
            yield "--adanorm-scale needs --norm-type adanorm"
        if ours.adanorm_k != MethodConfig.adanorm_k:
            yield "--adanorm-k needs --norm-type adanorm"
    if ours.norm_scope == "final" and not pre_norm:
        yield "--norm-scope final would replace nothing: post-norm stacks have no final norm"


def _residual_conflicts(ours: MethodConfig, args: Section, pre_norm: list[str]) -> Iterator[str]:
    scheme, given = f"--residual {ours.residual}", values_of(args)
    if ours.residual in ("dlcl", "fixup") and len(pre_norm) < len(STACKS):
        yield f"{scheme} has no post-norm form"
    for name in (f"{s}_{o}" for s in STACKS for o in ("layerdrop", "layers_to_keep")):
        if ours.residual == "dlcl" and given[name]:
            yield f"{scheme} feeds each layer to all later ones, so {flag(name)} cannot skip"
    wants_norms = ours.norm_type != "none" or ours.norm_scope != "all"
    if ours.residual == "fixup" and (wants_norms or given["layernorm_embedding"]):
        yield f"{scheme} takes the place of all norms, so it allows no flag that asks for one"
    if ours.residual == "deepnorm":
        for stack in pre_norm:
            yield f"{scheme} is post-norm, and contradicts --{stack}-normalize-before"
        if ours.norm_type == "none":
            yield f"{scheme} enlarges the input of each norm, so it cannot take --norm-type none"
    for name in (f"{stack}_deepnorm_alpha" for stack in STACKS):
        if given[name] is not None and ours.residual != "deepnorm":
            yield f"{flag(name)} needs --residual deepnorm"


def misspelt_keys(section: str, keys: Collection[str], known: Collection[str]) -> Iterator[str]:
    """Name the keys of a Hydra config that are no option, which no parser has checked."""
    for key in keys:
        if key not in known:
            hint = "".join(f"; did you mean {k}?" for k in difflib.get_close_matches(key, known, 1))
            yield f"{section}.{key} is not an option{hint}"
