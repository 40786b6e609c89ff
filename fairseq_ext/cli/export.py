from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fairseq_ext.cli import shared
from fairseq_ext.errors import refuse
from fairseq_ext.formats.exported import megabytes
from fairseq_ext.text.languages import Pair


def export(
    checkpoints: Annotated[list[Path], Argument(help="Several are averaged.")],
    out: Annotated[Path, Option(help="The folder to write.")],
    pair: Annotated[str | None, Option(help="Prune to this pair, as in en-es.")] = None,
    kind: Annotated[
        str, Option("--format", help="fairseq, ctranslate2 or huggingface.")
    ] = "fairseq",
    quantize: Annotated[str | None, Option(help="int8, for ctranslate2.")] = None,
    depth: shared.Depth = None,
    encoder_depth: Annotated[int | None, Option(help="The same, for the encoder.")] = None,
    decoder_depth: Annotated[int | None, Option(help="The same, for the decoder.")] = None,
    last: Annotated[
        int | None, Option(min=1, help="Average so many of a run folder's latest checkpoints.")
    ] = None,
    compact: Annotated[
        bool, Option("--compact", help="Keep MUiR's pool, at the size of its parameters in use.")
    ] = False,
    subword_model: shared.SubwordModel = None,
    keep_layers: Annotated[
        str | None, Option(help="The decoder's layers to keep, from 0, as in 0,2,5.")
    ] = None,
    keep_encoder_layers: Annotated[str | None, Option(help="The same, for the encoder.")] = None,
    depths_from: Annotated[
        Path | None, Option(help="Each pair's depth, as fairseq-ext tradeoff --max-loss chose it.")
    ] = None,
    data: Annotated[Path | None, Option(help="The data-bin, if it has moved.")] = None,
    dtype: Annotated[str | None, Option(help="float16 or bfloat16, for half the size.")] = None,
    trim_vocabulary: Annotated[
        Path | None,
        Option(metavar="DATA_BIN", help="Keep only the words that its training text needs."),
    ] = None,
    vocabulary_map: Annotated[
        Path | None,
        Option(metavar="DATA_BIN", help="Add CTranslate2's vocabulary map, made from its text."),
    ] = None,
) -> None:
    """Write a pruned model to a folder that holds all that it needs."""
    from fairseq_ext.serving.export import ExportOptions, export
    from fairseq_ext.serving.export.card import summary_rows
    from fairseq_ext.serving.loading import require_model

    options = ExportOptions(
        pair=None if pair is None else Pair.parse(pair),
        format=kind,
        quantize=quantize,
        depth=depth,
        encoder_depth=encoder_depth,
        decoder_depth=decoder_depth,
        compact=compact,
        subword_model=subword_model,
        keep_layers=shared.parse_numbers(keep_layers, "--keep-layers"),
        keep_encoder_layers=shared.parse_numbers(keep_encoder_layers, "--keep-encoder-layers"),
        depths_from=depths_from,
        data=data,
        dtype=dtype,
        trim_vocabulary=trim_vocabulary,
        vocabulary_map=vocabulary_map,
    )
    refuse("cannot export with these flags", options.conflicts())
    for path in checkpoints:
        require_model(path)
    if last is not None:
        from fairseq_ext.checkpoints.finding import last_checkpoints  # loads torch

        checkpoints = [path for run in checkpoints for path in last_checkpoints(run, last)]
    manifest = export(checkpoints, out, options)
    table = shared.new_table(
        "pair", "encoder layers", "decoder layers", "gap to source (nats/token)"
    )
    for row in summary_rows(manifest):
        table.add_row(*row[:-1], *[""] * (len(table.columns) - len(row)), row[-1])
    if table.rows:
        shared.print_table(table)
    print(f"Wrote {out}, {megabytes(out):.1f} MB.")
