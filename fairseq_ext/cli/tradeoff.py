from pathlib import Path
from typing import Annotated

from typer import Option

from fairseq_ext.analysis.charts.files import kind_of
from fairseq_ext.analysis.tradeoff.options import TradeoffOptions as Defaults
from fairseq_ext.cli import shared
from fairseq_ext.cli.evaluate import Tokenize, Verbatim
from fairseq_ext.errors import UserError, refuse
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.formats.ownership import require_ours
from fairseq_ext.formats.tradeoff import FILE, Tradeoff
from fairseq_ext.text.languages import parse_pairs


def tradeoff(
    model: shared.Model,
    data: Annotated[Path, Option(help="The data-bin.")],
    max_loss: Annotated[
        float | None,
        Option(help="Name each pair's cheapest depth within so much validation BLEU."),
    ] = None,
    original: Annotated[
        Path | None,
        Option(help="What that loss counts from. Default: the model that was fine-tuned."),
    ] = None,
    depths: Annotated[
        str | None, Option(help="As in 1,2,4. Default: the trained ones, or an even spread.")
    ] = None,
    engines: Annotated[str, Option(help="torch, int8 or both.")] = ",".join(Defaults.engines),
    split: Annotated[str, Option(help="test or valid.")] = Defaults.split,
    lang_pairs: Annotated[str | None, Option(help="Default: all of the model's.")] = None,
    sentences: Annotated[
        int | None, Option(help="Translate only so many of each pair, to save time.")
    ] = None,
    latency_sentences: Annotated[
        int, Option(help="Time so many of each pair one by one.")
    ] = Defaults.latency_sentences,
    beam: shared.OwnBeam = Defaults.beam,
    length_penalty: shared.LengthPenalty = Defaults.length_penalty,
    batch_size: shared.BatchSize = Defaults.batch_size,
    device: Annotated[str, Option(help="cpu or cuda.")] = Defaults.device,
    threads: shared.Threads = None,
    tokenize: Tokenize = None,
    verbatim: Verbatim = Defaults.verbatim,
    save: Annotated[Path | None, Option(help=f"Default: {FILE}, beside the checkpoint.")] = None,
    chart: shared.Chart = None,
    as_json: shared.AsJson = False,
) -> None:
    """Measure quality, speed and size at each depth."""
    from fairseq_ext.serving.loading import require_model
    from fairseq_ext.serving.threads import require_threads
    from fairseq_ext.text.tokenisers import TokeniserChoice

    options = Defaults(
        split=split,
        pairs=parse_pairs(lang_pairs) if lang_pairs else None,
        depths=shared.parse_numbers(depths, "--depths"),
        engines=tuple(name.strip() for name in engines.split(",")),
        max_loss=max_loss,
        original=original,
        sentences=sentences,
        latency_sentences=latency_sentences,
        beam=beam,
        length_penalty=length_penalty,
        batch_size=batch_size,
        device=device,
        threads=threads,
        tokenize=tokenize,
        verbatim=verbatim,
    )
    refuse("cannot measure with these flags", options.conflicts())
    TokeniserChoice.parse(tokenize)
    require_model(model, device)
    require_threads(threads)
    data_bin = DataBin(data)
    save = save or (model if model.is_dir() else model.parent)
    save = save / FILE if save.is_dir() else save
    require_ours(save)
    if chart is not None:
        kind_of(chart)

    from fairseq_ext.analysis.charts.drawing import import_altair, save_chart
    from fairseq_ext.analysis.tradeoff.chart import tradeoff_chart
    from fairseq_ext.analysis.tradeoff.measuring import measure_tradeoff

    if chart is not None:
        import_altair()  # fails before the work, not after it
    result = measure_tradeoff(model, data_bin, options)
    if as_json:
        shared.print_json(result.to_json())
    else:
        _print_measurements(result)
        _print_choices(result, save)
    result.save(save)
    if chart is not None:
        save_chart(tradeoff_chart(result), chart)
    if result.misses:
        losses = ", ".join(f"{pair} loses {loss:.2f}" for pair, loss in result.misses.items())
        raise UserError(
            f"no depth is within {max_loss:g} BLEU of {result.original} on valid: at best, "
            f"{losses}. Train for longer, allow a greater --max-loss, or try fairseq-ext shrink"
        )


def _print_measurements(result: Tradeoff) -> None:
    pairs = list(result.signatures) if len(result.signatures) > 1 else []
    figures = "BLEU", "chrF", "sentences/s", "latency (ms)", "MB"
    table = shared.new_table("engine", "depth", *figures, *pairs)
    for mean, group in zip(result.means(), result.grouped(), strict=True):
        bleu = {each.pair: f"{each.bleu:.2f}" for each in group}
        table.add_row(
            mean.engine,
            ("" if mean.trained else "*") + str(mean.depth),
            f"{mean.bleu:.2f}",
            f"{mean.chrf:.2f}",
            f"{mean.sentences_per_second:,.1f}",
            f"{mean.latency_ms:,.1f}",
            f"{mean.megabytes:,.1f}",
            *(bleu.get(pair, "") for pair in pairs),
        )
    shared.print_table(table)
    stacks = " and ".join(f"the {name}'s {count} layers" for name, count in result.layers.items())
    print(
        f"\nDepths are of {stacks}. Scores are on {result.split}, at beam {result.beam}; "
        f"speeds on {result.device}, with {result.threads} thread{'s' * (result.threads > 1)}."
    )
    if pairs:
        print("The figures are means over each pair's own export; a pair's column is its BLEU.")
    if not all(each.trained for each in result.measurements):
        print("* The model was never trained at this depth.")
    if result.ranking is not None:
        print(f"Depth K keeps the first K of the layers {','.join(map(str, result.ranking))}.")
    for note in result.notes:
        print(f"Note: {note}")


def _print_choices(result: Tradeoff, saved: Path) -> None:
    if not result.choices:
        return
    against = result.original or "the best"
    print(f"\nThe cheapest depths within {result.max_loss:g} BLEU of {against}, on valid:\n")
    table = shared.new_table("pair", "depth", "engine", "BLEU", f"BLEU of {against}")
    for pair, choice in result.choices.items():
        scores = f"{choice.valid_bleu[str(choice.depth)]:.2f}", f"{choice.baseline:.2f}"
        table.add_row(pair, str(choice.depth), choice.engine, *scores)
    shared.print_table(table)
    print(f"\nfairseq-ext export takes them with --depths-from {saved}")
