"""Architectures. Each only supplies defaults, so any flag overrides it."""

from argparse import Namespace

from fairseq.models import register_model_architecture
from fairseq.models.transformer import base_architecture

from fairseq_ext.models.config import MODEL_FLAGS, STACKS
from fairseq_ext.models.flags import declared_in
from fairseq_ext.models.transformer import MODEL_NAME

Preset = dict[str, bool | float | str]

INHERITED = "pretrained_transformer"
"""It is the default with ``--finetune-from-model``, and takes all that it can from that model."""

_LATENT: Preset = {"decoder_latent_layer": True}
_ADANORM: Preset = {"norm_type": "adanorm", "adanorm_scale": 0.5}
_IWSLT: Preset = {"dropout": 0.3, "attention_dropout": 0.1, "activation_dropout": 0.1}


def _sizes(encoder: int, decoder: int, width: int, ffn: int, heads: int) -> Preset:
    return {
        "encoder_layers": encoder,
        "decoder_layers": decoder,
        "encoder_embed_dim": width,
        "encoder_ffn_embed_dim": ffn,
        "encoder_attention_heads": heads,
        "decoder_attention_heads": heads,
    }


PRESETS: dict[str, Preset] = {
    MODEL_NAME: {},
    INHERITED: {},
    "latent_transformer": _LATENT,
    "latent_transformer_tiny": _LATENT | _sizes(2, 6, width=64, ffn=256, heads=4),
    "latent_transformer_ted": _LATENT
    | _sizes(12, 24, width=512, ffn=1024, heads=4)
    | {"dropout": 0.3, "attention_dropout": 0.3, "share_decoder_input_output_embed": True},
    "adanorm_transformer": _ADANORM,
    "adanorm_transformer_iwslt_de_en": _ADANORM
    | _IWSLT
    | _sizes(6, 6, width=512, ffn=1024, heads=4)
    | {"share_all_embeddings": True},
    # Ours, as the authors released none: De-En's, with a table of its own for each language.
    "adanorm_transformer_iwslt_en_vi": _ADANORM
    | _IWSLT
    | _sizes(6, 6, width=512, ffn=1024, heads=4)
    | {"share_decoder_input_output_embed": True},
    # As fairseq's example has it: post-norm, and with no gates until flags ask for them.
    "latent_multilingual_transformer": _sizes(12, 24, width=512, ffn=1024, heads=4)
    | {f"{stack}_normalize_before": False for stack in STACKS},
}


def apply_preset(args: Namespace, preset: Preset) -> None:
    """Fill in what is unset: from the preset, then our defaults, then fairseq's."""
    ours = {each.name: each.default for kind in MODEL_FLAGS for each in declared_in(kind)}
    given = [name for name, value in vars(args).items() if name.startswith(STACKS) and value]
    vars(args).setdefault("stack_flags", given)
    vars(args).setdefault("given_flags", [name for name in vars(args) if name != "stack_flags"])
    if vars(args).get("norm_type", "adanorm") != "adanorm":
        preset = {name: value for name, value in preset.items() if name not in _ADANORM}
    for name, value in (ours | preset).items():
        vars(args).setdefault(name, value)
    args.norm_type = args.norm_type or ("none" if args.residual == "fixup" else "layernorm")
    pre_norm = not args.post_norm and args.residual != "deepnorm"
    for stack in STACKS:
        vars(args).setdefault(f"{stack}_normalize_before", pre_norm)
    base_architecture(args)


def register_preset(name: str, preset: Preset) -> None:
    register_model_architecture(MODEL_NAME, name)(lambda args: apply_preset(args, preset))


for _name, _preset in PRESETS.items():
    register_preset(_name, _preset)
