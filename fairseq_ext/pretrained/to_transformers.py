"""Writes a model without gates as a folder of transformers."""

from pathlib import Path
from typing import TYPE_CHECKING

import torch

from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.decoding.lengths import USUAL_MAX_LENGTH
from fairseq_ext.formats.description import EOS, TRANSLATION, Description
from fairseq_ext.models.base import stacks_of
from fairseq_ext.models.flags import Section, values_of
from fairseq_ext.pretrained import rows
from fairseq_ext.pretrained.conversion import learned_weights
from fairseq_ext.pretrained.families import FAMILIES
from fairseq_ext.pretrained.families.plain import plain_family
from fairseq_ext.pretrained.family import Family, Weights
from fairseq_ext.pretrained.generation import generation_settings
from fairseq_ext.pretrained.library import import_transformers
from fairseq_ext.pretrained.parity import check_parity
from fairseq_ext.text.framing import BOS
from fairseq_ext.text.languages import Pair

if TYPE_CHECKING:
    from transformers import GenerationConfig

# As fairseq searches: the length counts the start, and a full beam of finished texts ends it.
_OUR_SEARCH: dict[str, object] = {"num_beams": 5, "min_length": 2, "early_stopping": True}


def family_for(description: Description, args: Section) -> Family:
    """A converted model goes back to its own family."""
    name = description.framing["family"] if description.framing else None
    return FAMILIES[name] if name in FAMILIES else plain_family(values_of(args))


def to_transformers(plain: TrainedModel, folder: Path, dtype: str | None) -> dict[Pair, float]:
    """Write `plain`, load it back, and return by pair the gap to it, in nats a token."""
    library, description = import_transformers(), plain.description
    flags = values_of(plain.args)
    family = family_for(description, flags)
    kind = getattr(library, family.model_class)
    weights = _in_their_order(plain)
    counts = {side: len(weights[f"{side}.embed_tokens.weight"]) for side in stacks_of(plain.model)}
    first, *others = (t for key, t in weights.items() if _is_table(key) and t.dim() == 2)
    is_tied = all(torch.equal(first, table) for table in others)
    weights, settings = family.their_weights(weights), family.config(flags, counts, is_tied)
    if not is_tied:  # transformers would save one name of a shared tensor, and not restore the rest
        weights = {key: tensor.clone() for key, tensor in weights.items()}
    config = kind.config_class(**settings, **_special_ids(description))
    model = kind.from_pretrained(None, config=config, state_dict=weights, dtype=dtype or "float32")
    if family.task == TRANSLATION:
        model.generation_config = _generation(plain)
    family.finish(model, description, is_tied)
    folder.mkdir(exist_ok=True)
    model.save_pretrained(folder)
    family.write_tokenizer(description, folder, description.any_pair())

    written = kind.from_pretrained(folder, dtype=torch.float32).eval()
    tokenizer = library.AutoTokenizer.from_pretrained(folder)
    family.mend(tokenizer)
    stored = getattr(torch, dtype or "float32")
    return {
        pair: check_parity(plain, family, written, tokenizer, "the export", stored, pair)
        for pair in description.pairs or [description.any_pair()]
    }


def _is_table(key: str) -> bool:
    return key.split(".")[1] in rows.TABLES


def _in_their_order(plain: TrainedModel) -> Weights:
    weights = learned_weights(plain.model.state_dict())
    for key, table in weights.items():
        if _is_table(key):
            order = rows.our_rows(plain.description, key.partition(".")[0])
            weights[key] = table if len(order) == len(table) else table[order]
    return weights


def _their_id(description: Description, symbol: str) -> int:
    return rows.our_rows(description, "decoder").index(description.symbols("decoder").index(symbol))


def _special_ids(description: Description) -> dict[str, int | None]:
    symbols = rows.their_symbols(description, "decoder")
    ids: dict[str, int | None] = {
        "pad_token_id": symbols.index(rows.PAD),
        "eos_token_id": symbols.index(EOS),
    }
    if description.task == TRANSLATION:
        start = description.decoder_start(description.any_pair())
        ids["decoder_start_token_id"] = _their_id(description, start)
    return ids


def _generation(plain: TrainedModel) -> "GenerationConfig":
    """Make a plain ``generate`` work: with the first token, where all pairs agree on it."""
    description, framing = plain.description, plain.description.framing
    ids = _special_ids(description)
    limit = min(USUAL_MAX_LENGTH, plain.model.max_positions()[1])
    if description.search is not None:
        settings = generation_settings(description, limit)
    else:
        settings = {"max_length": limit, "suppress_tokens": [ids["pad_token_id"]]}
        settings |= framing.get("generation", _OUR_SEARCH) if framing else _OUR_SEARCH
    opening = description.target_opening(description.any_pair())
    is_shared = all(description.target_opening(pair) == opening for pair in description.pairs)
    if opening and is_shared and (description.pairs or opening == [BOS]):
        settings["forced_bos_token_id"] = _their_id(description, opening[0])
    return import_transformers().GenerationConfig(**ids, **settings)
