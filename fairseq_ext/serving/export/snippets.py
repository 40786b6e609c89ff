"""The programs on a card, which run in its folder and translate without fairseq-ext."""

from pathlib import Path

from fairseq_ext.decoding.lengths import USUAL_MAX_LENGTH
from fairseq_ext.formats.description import EOS, TRANSLATION
from fairseq_ext.formats.exported import CHECKPOINT, ExportManifest
from fairseq_ext.pretrained.usage import Usage
from fairseq_ext.serving.decoding import Decoding
from fairseq_ext.serving.engine import SearchSettings, opening_lengths
from fairseq_ext.serving.export.program import Code, Program
from fairseq_ext.serving.export.record import PlainModel
from fairseq_ext.serving.overflow import CHECK_FOLDER, QUESTION
from fairseq_ext.text.framing import BOS

_IDLE = {"length_penalty": 1, "no_repeat_ngram_size": 0, "repetition_penalty": 1}


def ctranslate2_program(model: PlainModel, manifest: ExportManifest) -> str:
    description, pair = model.description, model.description.any_pair()
    program, lengths = Program(description, {"ctranslate2"}), _Lengths(model, manifest)
    source, target = description.source_opening(pair), description.target_opening(pair)
    program.clean()
    program.split(lengths.most_source)
    opened = repr(model.folder_in(Path(), manifest).as_posix())
    if manifest["quantize"]:
        check = f"ctranslate2.Generator({CHECK_FOLDER!r})"
        program.setup += [
            "# int8 overflows on some processors. This tiny model tries it, and names a safe type.",
            f"(check,) = {check}.generate_batch([[{QUESTION!r}]], max_length=1)",
        ]
        opened += ", compute_type=check.sequences[0][0]"
    program.setup += [f"translator = ctranslate2.Translator({opened})"]
    options: dict[str, object] = {"target_prefix": [target]} if target else {}
    options |= _ctranslate2_search(lengths.search, len(target), description.suppressed)
    options["max_decoding_length"] = lengths.limit("len(tokens)", plus=len(target))
    if manifest.get("has_map"):
        options["use_vmap"] = True
    batch = f"[{source} + tokens]" if source else "[tokens]"
    program.call("(result,) = translator.translate_batch", batch, **options)
    program.body += ["output = result.hypotheses[0]"]
    program.join(BOS)
    return str(program)


def _ctranslate2_search(
    search: SearchSettings, opening: int, never: list[str]
) -> dict[str, object]:
    forbidden = search.rules["forbidden"] if search.rules else []
    options: dict[str, object] = {
        "beam_size": search.beam,
        "length_penalty": search.length_penalty,
        "no_repeat_ngram_size": search.no_repeat_ngram_size,
        "repetition_penalty": search.repetition_penalty,
        "suppress_sequences": [*([symbol] for symbol in ("<pad>", *never)), *forbidden],
        "max_input_length": 0,
        "min_decoding_length": opening + search.min_length,
    }
    if (sampling := search.sampling) is not None:
        options["sampling_topk"], options["sampling_topp"] = sampling.topk or 0, sampling.topp or 1
        options["sampling_temperature"] = sampling.temperature
    return {name: value for name, value in options.items() if value != _IDLE.get(name)}


def transformers_program(model: PlainModel, manifest: ExportManifest, usage: Usage) -> str:
    """Its search is the one in the folder's ``generation_config.json``."""
    description, path = model.description, repr(model.folder_in(Path(), manifest).as_posix())
    if description.task != TRANSLATION:
        return (
            "from transformers import pipeline\n\n"
            f"fill = pipeline('fill-mask', model={path})\n"
            "print(fill('Hello, <mask>.')[0]['sequence'])"
        )
    program, lengths = Program(description, {"transformers"}), _Lengths(model, manifest)
    source_opening, target_opening = opening_lengths(description)
    program.clean()
    language = f", src_lang={usage.source_code!r}" * (usage.source_code is not None)
    program.setup += [
        f"tokenizer = transformers.AutoTokenizer.from_pretrained({path}{language})",
        f"model = transformers.AutoModelForSeq2SeqLM.from_pretrained({path})",
    ]
    # A typed </s> is text, unless a tag must be found in the text. Marian finds its own anyway.
    is_literal = (
        not usage.prefix
        or usage.prefix.startswith(">>")
        or "prefixes" in (description.framing or ())
    )
    program.call(
        "inputs = tokenizer",
        f"{usage.prefix!r} + text" if usage.prefix else "text",
        split_special_tokens=is_literal,
        truncation=True,
        max_length=manifest["max_positions"][0],
        return_tensors="pt",
    )
    options: dict[str, object] = {}
    if usage.first_token is not None:
        first = f"tokenizer.convert_tokens_to_ids({usage.first_token!r})"
        options["forced_bos_token_id"] = Code(first)
    own = description.search
    if own is None or own["max_length"] is None:
        length = f"length = inputs.input_ids.size(1) - {source_opening + 1}"
        program.body += [length] * lengths.grows
        forced_end = own is not None and own["rules"]["forces_end"]
        options["max_length"] = lengths.limit("length", plus=1 + target_opening + forced_end)
    program.call("(ids,) = model.generate", "**inputs", **options)
    program.body += ["output = tokenizer.convert_ids_to_tokens(ids[1:].tolist())"]
    program.join(BOS, EOS, decode_bytes="tokenizer.convert_tokens_to_string")
    return str(program)


def fairseq_program(model: PlainModel, manifest: ExportManifest) -> str:
    """The model must be one that stock fairseq can express."""
    program = Program(model.description, {"fairseq.models.transformer"})
    lengths = _Lengths(model, manifest)
    program.clean()
    program.split(lengths.most_source)
    program.setup += [
        "kind = fairseq.models.transformer.TransformerModel",
        f"model = kind.from_pretrained('.', {CHECKPOINT!r}).eval()",
    ]
    program.call(
        "best, *_ = model.generate",
        "model.binarize(' '.join(tokens))",
        beam=lengths.search.beam,
        lenpen=lengths.search.length_penalty,
        no_repeat_ngram_size=lengths.search.no_repeat_ngram_size,
        min_len=lengths.search.min_length,
        max_len_b=lengths.limit("len(tokens)"),
    )
    program.body += ["output = model.string(best['tokens']).split()"]
    program.join()
    return str(program)


class _Lengths:
    """How many tokens of text a model takes, and how many `translate` lets it write."""

    def __init__(self, model: PlainModel, manifest: ExportManifest) -> None:
        openings = opening_lengths(model.description)
        self.most_source, self._most_target = (
            positions - 1 - opening
            for positions, opening in zip(manifest["max_positions"], openings, strict=True)
        )
        self._own = model.description.search
        self.search = self._search_for(1)
        self.grows = self._search_for(self.most_source).max_length > self.search.max_length
        """Whether a longer source gets a higher limit."""

    def limit(self, source_tokens: str, plus: int = 0) -> int | Code:
        """Write the limit for a source whose length is the expression `source_tokens`."""
        if not self.grows:
            return self.search.max_length + plus
        step = USUAL_MAX_LENGTH // 2  # as in max_length_for
        steps = f"({source_tokens} + {step - 1}) // {step}"
        limit = f"min({steps} * {USUAL_MAX_LENGTH}, {self._most_target})"
        return Code(limit + f" + {plus}" * bool(plus))

    def _search_for(self, source_tokens: int) -> SearchSettings:
        return Decoding().search_for(source_tokens, self._own).within(self._most_target)
