"""Converts a Hugging Face folder or name. No code that comes with a model is ever run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from fairseq_ext.errors import UserError, refuse
from fairseq_ext.formats.description import MASK, TRANSLATION, Description
from fairseq_ext.formats.exported import MANIFEST, ExportedFrom
from fairseq_ext.models.config import STACKS
from fairseq_ext.pretrained import rows
from fairseq_ext.pretrained.conversion import Conversion, build_on
from fairseq_ext.pretrained.families import FAMILIES
from fairseq_ext.pretrained.families.plain import PLAIN
from fairseq_ext.pretrained.family import Family, Weights
from fairseq_ext.pretrained.generation import own_search, unfollowed_settings
from fairseq_ext.pretrained.library import import_transformers
from fairseq_ext.pretrained.own_exports import as_exported, manifest_of
from fairseq_ext.pretrained.parity import check_parity
from fairseq_ext.pretrained.precision import narrowest_type

if TYPE_CHECKING:
    from transformers import GenerationConfig, PreTrainedModel

    from fairseq_ext.pretrained.family import Config, Tokenizer

logger = logging.getLogger(__name__)


def from_transformers(source: str) -> Conversion:
    manifest = manifest_of(Path(source))
    family, config, tokenizer = _identify(source, has_manifest=manifest is not None)
    family.mend(tokenizer)
    original = _load(source, family, config)
    weights = family.our_weights(dict(original.state_dict()))
    sides = STACKS if family.task == TRANSLATION else STACKS[:1]
    theirs = {side: _symbols(source, family, tokenizer, side, weights) for side in sides}
    description = _describe(family, original, tokenizer, theirs)
    if manifest is not None:
        description = as_exported(description, manifest)
    elif family.task == TRANSLATION:
        _adopt_search(description, family.generation(original), source)
    flags = family.flags(config) | _output_flags(weights, sides[-1], family)
    if family.starts_from_padding:
        _reorder(weights, theirs)
    trained = build_on(description, flags, weights)
    name = Path(source).resolve().name if Path(source).exists() else source
    dtype = narrowest_type(weights["encoder.layers.0.fc1.weight"])
    gap = check_parity(trained, family, original, tokenizer, f"the conversion of {source}", dtype)
    return Conversion(trained, ExportedFrom(file=name, updates=0), gap, dtype)


@contextmanager
def _reading(part: str, source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each file format and each library raises its own kinds
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(f"cannot read the {part} of {source}: {reason}") from None


def _identify(source: str, has_manifest: bool) -> tuple[Family, "Config", "Tokenizer"]:
    library = import_transformers()
    with _reading("config.json", source):
        settings, _ = library.PreTrainedConfig.get_config_dict(source)
    kind = settings.get("model_type")
    candidates = [family for family in (*FAMILIES.values(), *PLAIN) if family.model_type == kind]
    reasons = ["it comes with code of its own, which is never run"] * ("auto_map" in settings)
    if not candidates:
        reasons.append(f"its model_type is {kind}, and the families are {', '.join(FAMILIES)}")
        refuse(f"cannot convert {source}", reasons)
    with _reading("config.json", source):
        config = library.AutoConfig.from_pretrained(source, trust_remote_code=False)
    with _reading("tokeniser", source):
        tokenizer = library.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    classes = {getattr(library, family.tokenizer_class): family for family in candidates}
    family = classes.get(type(tokenizer), candidates[0])
    if type(tokenizer) not in classes:
        known = " or ".join(each.tokenizer_class for each in candidates)
        reasons.append(f"its tokeniser is a {type(tokenizer).__name__}, where {kind} has {known}")
    elif len(tokenizer) <= len(tokenizer.get_added_vocab()) + 1:  # transformers makes one up
        reasons.append("its tokeniser's files are missing; save the tokeniser in the same folder")
    elif family.needs_manifest(tokenizer) and not has_manifest:
        reasons.append(f"its tags need the {MANIFEST} that was exported with it, in its folder")
    else:
        reasons += family.tokenizer_obstacles(config, tokenizer)
    refuse(f"cannot convert {source}", [*reasons, *family.obstacles(config)])
    return family, config, tokenizer


def _load(source: str, family: Family, config: "Config") -> "PreTrainedModel":
    with _reading("weights", source):
        model, report = getattr(import_transformers(), family.model_class).from_pretrained(
            source,
            config=config,
            dtype=torch.float32,  # in 16 bits, rounding would hide a fault from the check
            weights_only=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that they are reported below, with the rest
        )
    reasons = [
        f"{key} does not have the shape that config.json implies"
        for key, *_ in sorted(report["mismatched_keys"])
    ]
    if missing := sorted(report["missing_keys"]):
        reasons.append(
            f"it lacks {len(missing)} weights of a {family.model_class}, such as {missing[0]}"
        )
    refuse(f"cannot convert {source}", reasons)
    return model.eval()


def _symbols(
    source: str, family: Family, tokenizer: "Tokenizer", side: str, weights: Weights
) -> list[str]:
    count, vocabulary = (
        len(weights[f"{side}.embed_tokens.weight"]),
        family.vocabulary(tokenizer, side),
    )
    reserved = {*tokenizer.get_added_vocab(), *getattr(tokenizer, "lang_token_to_id", ())}
    if beyond := [s for s, row in vocabulary.items() if row >= count and s not in reserved]:
        raise UserError(
            f"the tokeniser of {source} is not its model's: {len(beyond)} symbols, such as "
            f"'{beyond[0]}', lie beyond the {count} rows of the embedding"
        )
    return rows.symbols_by_row(vocabulary, count)


def _describe(
    family: Family,
    original: "PreTrainedModel",
    tokenizer: "Tokenizer",
    theirs: dict[str, list[str]],
) -> Description:
    framing, words = family.framing(original.config, tokenizer), list(theirs.values())
    known = set(words[0])
    framing["tags"] = {code: tag for code, tag in framing["tags"].items() if tag in known}
    if family.starts_from_padding:
        _, framing["special_ids"] = rows.our_symbols(words[-1])
        words = [rows.our_symbols(each)[0] for each in words]
    source_model, target_model = family.subword_models(tokenizer)
    return Description(
        pairs=family.pairs(original.config, tokenizer),
        source_words=words[0],
        target_words=words[-1],
        subword_model=source_model,
        target_subword_model=target_model,
        language_tokens=[] if family.task == TRANSLATION else [MASK],
        task=family.task,
        framing=framing,
    )


def _adopt_search(description: Description, settings: "GenerationConfig", source: str) -> None:
    assert description.framing is not None
    description.framing["search"] = own_search(settings, description)
    if unfollowed := ", ".join(unfollowed_settings(settings, description)):
        logger.warning("decoding does not follow these settings of %s: %s", source, unfollowed)


def _output_flags(weights: Weights, last: str, family: Family) -> dict[str, object]:
    """Tie the tables that are equal, and drop from `weights` a bias that is all zeros."""
    bias = f"{last}.output_projection.bias"
    if bias in weights and not (family.starts_from_padding or weights[bias].any()):
        del weights[bias]
    table = weights[f"{last}.embed_tokens.weight"]
    is_output_tied = torch.equal(weights[f"{last}.output_projection.weight"], table)
    is_input_tied = torch.equal(weights["encoder.embed_tokens.weight"], table)
    shares_inputs = is_input_tied and "share_input_embeddings" in family.free_flags
    return {
        "output_bias": bias in weights,
        "share_decoder_input_output_embed": is_output_tied,
        "share_all_embeddings": is_output_tied and is_input_tied,
        "share_input_embeddings": shares_inputs and not is_output_tied,
    }


def _reorder(weights: Weights, theirs: dict[str, list[str]]) -> None:
    copies: dict[int, torch.Tensor] = {}  # so that tied tables stay one tensor
    for key, table in weights.items():
        side, module = key.split(".")[:2]
        if module in rows.TABLES:
            if table.data_ptr() not in copies:
                copies[table.data_ptr()] = rows.in_our_order(table, theirs[side])
            weights[key] = copies[table.data_ptr()]
