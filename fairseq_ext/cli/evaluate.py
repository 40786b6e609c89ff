from pathlib import Path
from typing import Annotated

from typer import Option

from fairseq_ext.cli import shared
from fairseq_ext.errors import UserError
from fairseq_ext.formats import score_files
from fairseq_ext.formats.scores import METRICS
from fairseq_ext.text.languages import parse_pairs

Tokenize = Annotated[
    str | None,
    Option(
        "--tokenize",
        metavar="NAME",
        help="sacreBLEU's tokeniser for BLEU, as in char or ja=ja-mecab. "
        "Default: the right one for each target language.",
    ),
]
Verbatim = Annotated[
    bool, Option(help="Give the model each line as it is, as published scores do.")
]
CostSentences = Annotated[
    int | None,
    Option(
        min=0,
        help="Measure FLOPs and latency on so many sentences of each pair. "
        "Default, where they are saved or compared: a tenth, up to 20.",
    ),
]


def evaluate(
    model: shared.Models,
    data: Annotated[Path, Option(help="The data-bin.")],
    split: Annotated[str, Option(help="test or valid.")] = "test",
    lang_pairs: Annotated[str | None, Option(help="Default: all of the model's.")] = None,
    beam: shared.OwnBeam = None,
    length_penalty: shared.LengthPenalty = None,
    batch_size: shared.BatchSize = 64,
    device: shared.Device = None,
    tokenised: Annotated[
        bool, Option("--tokenised", "--tokenized", help="Also the papers' BLEU, on Moses tokens.")
    ] = False,
    lowercase: Annotated[bool, Option("--lowercase", help="Lower-case those tokens.")] = False,
    save: Annotated[Path | None, Option(help="A folder for the texts and the scores.")] = None,
    as_json: shared.AsJson = False,
    tokenize: Tokenize = None,
    depth: shared.Depth = None,
    dtype: shared.Dtype = None,
    threads: shared.Threads = None,
    min_len: shared.MinLen = None,
    max_len_a: shared.MaxLenA = None,
    max_len_b: shared.MaxLenB = None,
    no_repeat_ngram_size: shared.NoRepeat = None,
    repetition_penalty: shared.RepetitionPenalty = None,
    cost_sentences: CostSentences = None,
    verbatim: Verbatim = True,
) -> None:
    """Score each pair with BLEU, chrF and chrF++, on detokenised text."""
    from fairseq_ext.formats.databin import DataBin
    from fairseq_ext.serving.decoding import Decoding
    from fairseq_ext.serving.devices import parse_dtype
    from fairseq_ext.serving.loading import load_translator, members_of, require_model
    from fairseq_ext.text.tokenisers import TokeniserChoice

    if lowercase and not tokenised:
        raise UserError("--lowercase belongs to the papers' protocol, so it needs --tokenised")
    TokeniserChoice.parse(tokenize)
    decoding = Decoding(
        beam=beam,
        length_penalty=length_penalty,
        batch_size=batch_size,
        min_len=min_len,
        max_len_a=max_len_a,
        max_len_b=max_len_b,
        no_repeat_ngram_size=no_repeat_ngram_size,
        repetition_penalty=repetition_penalty,
        verbatim=verbatim,
    )
    dtype = parse_dtype(dtype)
    for path in members_of(model):
        require_model(path, device, depth)
    named, data_bin = parse_pairs(lang_pairs) if lang_pairs else None, DataBin(data)

    from fairseq_ext.analysis.compare.comparison import flops_text, latency_text
    from fairseq_ext.analysis.scoring.scores import choose_pairs, evaluate

    translator = load_translator(model, device, data, depth=depth, dtype=dtype, threads=threads)
    pairs = choose_pairs(translator, data_bin, named)
    if save is not None:  # fails before the work, not after it
        kinds = score_files.kinds(tokenised)
        names = (score_files.text_name(split, str(pair), kind) for pair in pairs for kind in kinds)
        score_files.require_room(save, split, names)
        save.mkdir(parents=True, exist_ok=True)
    result = evaluate(
        translator,
        data_bin,
        split,
        pairs,
        tokenize=tokenize,
        tokenised=tokenised,
        lowercase=lowercase,
        cost_sentences=cost_sentences if save is not None else cost_sentences or 0,
        **decoding.options() | {"sampling": False},  # a score must not depend on chance
    )
    if save is not None:
        result.save(save)
    if as_json:
        shared.print_json(result.to_json())
        return
    headings = [*map(METRICS.__getitem__, result.signatures), "sentences"]
    has_costs = any(each.cost for each in result.pairs.values())
    table = shared.new_table("pair", *headings, *["FLOPs", "latency"] * has_costs)
    for pair, each in result.pairs.items():
        scores = (f"{each.scores[metric]:.2f}" for metric in result.signatures)
        costs = (
            (flops_text(cost.flops), latency_text(cost.latency_ms)) if (cost := each.cost) else ()
        )
        table.add_row(pair, *scores, f"{len(each.texts['hypotheses']):,}", *costs)
    table.add_row("mean", *(f"{result.mean(metric):.2f}" for metric in result.signatures))
    shared.print_table(table)
    print("", *result.signature_lines(), sep="\n")
    if data_bin.is_tokenised:
        print("The corpus came tokenised, so BLEU and chrF are against detokenised references.")
    if tokenised:
        print("Tokenised BLEU is the papers' protocol, and is not comparable with sacreBLEU.")
