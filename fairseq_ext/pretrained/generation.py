"""Turns the settings of transformers' ``generate`` into a model's own search, and back."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fairseq_ext.errors import refuse
from fairseq_ext.formats.description import EOS, Description
from fairseq_ext.pretrained import rows
from fairseq_ext.text.own_search import OwnSampling, OwnSearch, SearchRules

if TYPE_CHECKING:
    from transformers import GenerationConfig

_USUAL_TOPK = 50  # generate() samples among so many unless it is told otherwise
_COUNTS = (
    *("num_beams", "min_length", "max_length", "min_new_tokens", "max_new_tokens"),
    *("no_repeat_ngram_size", "top_k"),
)
_FACTORS = ("repetition_penalty", "temperature", "top_p")
# The settings that change the output and that we lack, with the value at which each does nothing.
_LACKING = {
    "constraints": None,
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
    "force_words_ids": None,
    "guidance_scale": 1,
    "max_time": None,
    "num_beam_groups": 1,
    "num_return_sequences": 1,
    "penalty_alpha": 0,
    "sequence_bias": None,
    "stop_strings": None,
    "token_healing": False,
    "watermarking_config": None,
}
_LACKING_IN_SAMPLING = {
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "min_p": 0,
    "top_h": None,
    "typical_p": 1,
}


def own_search(config: "GenerationConfig", description: Description) -> OwnSearch:
    """Read the `config` of the original of `description`.

    An absent setting means what it does to ``generate``, but for the limit: that would cut every
    translation off after 20 tokens.
    """
    refuse("cannot follow this model's generation_config.json", list(_nonsense(config)))
    opening, symbols = _opening_length(description), _symbols_by_id(description)
    beam, forces_end = config.num_beams or 1, EOS in _named(config.forced_eos_token_id, symbols)
    least = _new_tokens(config.min_new_tokens, config.min_length) or 0
    most = _new_tokens(config.max_new_tokens, config.max_length)
    bad_words = [_named(ids, symbols) for ids in config.bad_words_ids or ()]
    forbidden = [words for words in bad_words if words != [EOS]]  # as generate() lets that pass
    forbidden += [[symbol] for symbol in _named(config.suppress_tokens, symbols)]
    always = [[symbol] for symbol in (rows.PAD, *description.suppressed)]
    sampling = OwnSampling(
        topk=_USUAL_TOPK if config.top_k is None else config.top_k or None,
        topp=None if config.top_p in (None, 1) else config.top_p,
        temperature=config.temperature or 1.0,
    )
    return OwnSearch(
        beam=beam,
        length_penalty=1.0 if config.length_penalty is None else config.length_penalty,
        min_length=max(0, least - opening),
        max_length=None if most is None else max(1, most - opening - forces_end),
        no_repeat_ngram_size=config.no_repeat_ngram_size or 0,
        repetition_penalty=config.repetition_penalty or 1.0,
        sampling=sampling if config.do_sample and beam == 1 else None,
        rules=SearchRules(
            early_stopping=config.early_stopping or False,
            forces_end=forces_end,
            renormalises=bool(config.renormalize_logits),
            forbidden=[words for words in forbidden if words and words not in always],
            forbidden_first=_named(config.begin_suppress_tokens, symbols),
        ),
    )


def unfollowed_settings(config: "GenerationConfig", description: Description) -> Iterator[str]:
    """Yield, as ``name=value``, each setting of `config` that our decoding does not follow."""
    assert description.framing is not None
    pair, symbols = description.any_pair(), _symbols_by_id(description)
    lacking = _LACKING | (_LACKING_IN_SAMPLING if config.do_sample else {})
    if (config.num_beams or 1) > 1:
        lacking["do_sample"] = False  # sampling within a beam
    for name, idle in lacking.items():
        if getattr(config, name, None) not in (None, idle):
            yield f"{name}={getattr(config, name)}"
    opening = description.target_opening(pair)
    tags = list(description.framing["tags"].values())
    followed = {
        "decoder_start_token_id": [description.decoder_start(pair)],
        "eos_token_id": [EOS],
        "forced_bos_token_id": opening and opening + tags,  # the pair chooses among the tags
        "forced_eos_token_id": [EOS],
    }
    for name, allowed in followed.items():
        if not set(allowed).issuperset(_named(getattr(config, name), symbols)):
            yield f"{name}={getattr(config, name)}"


def generation_settings(description: Description, limit: int) -> dict[str, object]:
    """Return a model's own search as the settings of a ``GenerationConfig``.

    `limit` is the ``max_length`` of a model that names none.
    """
    own = description.search
    assert own is not None
    rules, before = own["rules"], 1 + _opening_length(description)
    ids = {symbol: row for row, symbol in _symbols_by_id(description).items()}
    if own["max_length"] is not None:
        limit = before + own["max_length"] + rules["forces_end"]
    settings: dict[str, object] = {
        "num_beams": own["beam"],
        "min_length": own["min_length"] and before + own["min_length"],
        "max_length": limit,
        "no_repeat_ngram_size": own["no_repeat_ngram_size"],
        "repetition_penalty": float(own["repetition_penalty"]),
        "renormalize_logits": rules["renormalises"],
        "forced_eos_token_id": ids[EOS] if rules["forces_end"] else None,
        "begin_suppress_tokens": [ids[symbol] for symbol in rules["forbidden_first"]] or None,
    }
    banned = [[ids[symbol] for symbol in words] for words in rules["forbidden"]]
    padding = rows.their_symbols(description, "decoder").index(rows.PAD)
    settings["suppress_tokens"] = [padding, *(each[0] for each in banned if len(each) == 1)]
    settings["bad_words_ids"] = [each for each in banned if len(each) > 1] or None
    if own["beam"] > 1:  # transformers refuses to save these without a beam
        settings["length_penalty"] = own["length_penalty"]
        settings["early_stopping"] = rules["early_stopping"]
    if (sampling := own["sampling"]) is not None:
        settings |= {"do_sample": True, "temperature": sampling["temperature"]}
        settings |= {"top_k": sampling["topk"] or 0, "top_p": sampling["topp"]}
    return settings


def _nonsense(config: "GenerationConfig") -> Iterator[str]:
    for name in (*_COUNTS, *_FACTORS, "length_penalty"):
        if (value := getattr(config, name)) is None:
            continue
        if not isinstance(value, int if name in _COUNTS else int | float):
            yield f"{name} must be a {'whole ' * (name in _COUNTS)}number, not {value!r}"
        elif value < 0 and name != "length_penalty":
            yield f"{name} must not be negative"


def _opening_length(description: Description) -> int:
    return len(description.target_opening(description.any_pair()))


def _symbols_by_id(description: Description) -> dict[int, str]:
    """Map the ids that transformers has for the target's symbols to our names for them."""
    symbols = description.symbols("decoder")
    return dict(enumerate(symbols[row] for row in rows.our_rows(description, "decoder")))


def _named(ids: int | list[int] | None, symbols: dict[int, str]) -> list[str]:
    """An id beyond the vocabulary is never written, and so is taken for padding."""
    return [symbols.get(each, rows.PAD) for each in ([ids] if isinstance(ids, int) else ids or ())]


def _new_tokens(new_tokens: int | None, length: int | None) -> int | None:
    """A length of transformers counts the decoder's start, and yields to a count of new tokens."""
    if new_tokens is not None:
        return new_tokens
    return None if length is None else length - 1
