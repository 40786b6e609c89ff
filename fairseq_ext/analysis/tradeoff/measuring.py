"""Exports a model at each depth, and measures the exports: they are what a user would ship."""

import logging
import tempfile
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fairseq_ext.analysis.charts.drawing import thinned
from fairseq_ext.analysis.scoring.scores import choose_pairs
from fairseq_ext.analysis.tradeoff.options import TradeoffOptions
from fairseq_ext.analysis.tradeoff.trial import Trial
from fairseq_ext.checkpoints.finding import find_checkpoint
from fairseq_ext.checkpoints.preprocessing import carry_over
from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.errors import UserError, refuse, without_warnings
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.formats.exported import ExportManifest, megabytes
from fairseq_ext.formats.tradeoff import ENGINES, Measurement, Tradeoff, cheapest_depth
from fairseq_ext.nn.stack import Stack
from fairseq_ext.serving.ctranslate2_engine import int8_overflows
from fairseq_ext.serving.decoding import Decoding
from fairseq_ext.serving.export import ExportOptions, export
from fairseq_ext.serving.fairseq_engine import FairseqEngine
from fairseq_ext.serving.loading import load_translator
from fairseq_ext.serving.ranking import rank_layers
from fairseq_ext.serving.threads import usable_threads
from fairseq_ext.serving.translator import Translator
from fairseq_ext.surgery.depths import (
    adjustable_stacks,
    depth_problems,
    follows_another,
    needs_ranking,
    own_depth,
    trained_depths,
)
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.tokenisers import TokeniserChoice

logger = logging.getLogger(__name__)

_MOST_DEPTHS = 6  # unless the model was trained at more, or the user names them


def measure_tradeoff(
    model: Path, data: DataBin, options: TradeoffOptions | None = None
) -> Tradeoff:
    options = options or TradeoffOptions()
    refuse("cannot measure with these flags", options.conflicts())
    checkpoint = Checkpoint(find_checkpoint(model))
    trained = TrainedModel.from_checkpoint(checkpoint, data.folder)
    carry_over(checkpoint, trained.description)
    whole = Translator(FairseqEngine(trained, options.device))
    pairs = choose_pairs(whole, data, options.pairs)
    TokeniserChoice.parse(options.tokenize).require_among([pair.target for pair in pairs])
    trials = [Trial(whole, data, options.split, pair, options) for pair in pairs]
    chooses = options.max_loss is not None
    validations = {pair: Trial(whole, data, "valid", pair, options) for pair in pairs if chooses}

    stacks = adjustable_stacks(trained.model)
    depths = _depths(stacks, options.depths)
    search = Decoding(beam=options.beam, sampling=False).search_for(1, trained.description.search)
    result = Tradeoff(
        checkpoint=checkpoint.path.name,
        updates=checkpoint.updates,
        split=options.split,
        beam=search.beam,
        device=options.device,
        threads=options.threads or usable_threads(),
        layers={name: len(stack.layers) for name, stack in stacks.items()},
        max_loss=options.max_loss,
    )
    if len(set(result.layers.values())) > 1:
        result.notes.append("a depth applies to both stacks, so the larger one never runs whole.")
    for name, stack in stacks.items():
        if needs_ranking(stack, depths[0]):
            result.ranking = rank_layers(trained, [data.folder], name, depths[0])

    original = _original_of(checkpoint, options) if chooses else None
    result.original = None if original is None else original.resolve().name
    with tempfile.TemporaryDirectory() as scratch:
        exporter = _Exporter(checkpoint.path, data, Path(scratch, "export"), result)
        validated: dict[Pair, list[_Validated]] = defaultdict(list)
        for engine, depth, trial in _runs(options.engines, depths, trials):
            if (manifest := exporter.write(engine, depth, trial.pair)) is None:
                continue
            logger.info("measuring %s at depth %d in %s", trial.pair, depth, engine)
            translator = load_translator(exporter.folder, options.device, threads=result.threads)
            size = megabytes(exporter.folder)
            result.measurements.append(_measure(trial, translator, engine, depth, manifest, size))
            if chooses:
                validated[trial.pair].append(
                    _validate(validations[trial.pair], translator, engine, depth)
                )
        for pair, runs in validated.items():
            _choose(result, runs, validations[pair], original, Path(scratch), data)
    if not result.measurements:
        raise UserError(result.notes[0])
    has_int8 = any(each.engine == "int8" for each in result.measurements)
    if has_int8 and options.device == "cpu" and int8_overflows():
        result.notes.append("int8 overflows on this processor, so its weights ran in float32.")
    result.signatures = {str(trial.pair): trial.signatures for trial in trials}
    return result


class _Validated(NamedTuple):
    engine: str
    depth: int
    bleu: float
    speed: float


def _validate(valid: Trial, translator: Translator, engine: str, depth: int) -> _Validated:
    translations, seconds = valid.translate(translator)
    return _Validated(engine, depth, valid.score("bleu", translations), 1 / seconds)


def _original_of(checkpoint: Checkpoint, options: TradeoffOptions) -> Path | None:
    started_from = checkpoint.flags("checkpoint").get("finetune_from_model")
    if options.original is not None or not started_from:
        return options.original
    if not (path := Path(str(started_from))).exists():
        raise UserError(
            f"--max-loss counts from the model that was fine-tuned, and {path} is gone; "
            "name it with --original"
        )
    return path


def _choose(
    result: Tradeoff,
    runs: list[_Validated],
    valid: Trial,
    original: Path | None,
    scratch: Path,
    data: DataBin,
) -> None:
    """Choose a pair's depth in int8, which is what ships, or else in the engine that ran."""
    assert result.max_loss is not None
    engine, baseline = max((run.engine for run in runs), key=ENGINES.index), None
    if original is not None:
        try:
            baseline = _bleu_of(original, valid, engine, scratch, data, result)
        except UserError as error:  # as where fine-tuning has added this pair
            note = f"the loss of {valid.pair} counts from its best depth, as the original fails"
            result.notes.append(f"{note}: {error}.")
    own = [run for run in runs if run.engine == engine]
    bleu, speed = {run.depth: run.bleu for run in own}, {run.depth: run.speed for run in own}
    if choice := cheapest_depth(bleu, speed, result.max_loss, baseline, engine):
        result.choices[str(valid.pair)] = choice
    else:
        assert baseline is not None
        usable = (run.bleu for run in own if run.speed >= speed[max(speed)])
        result.misses[str(valid.pair)] = baseline - max(usable)


def _bleu_of(
    original: Path, valid: Trial, engine: str, scratch: Path, data: DataBin, result: Tradeoff
) -> float:
    """Score the original in `engine` too, if it can be exported to that."""
    if engine == "int8":
        options = ExportOptions(valid.pair, "ctranslate2", "int8", data=data.folder)
        with suppress(UserError), without_warnings():
            export([original], scratch / "original", options)
            original = scratch / "original"
    translator = load_translator(original, result.device, data.folder, threads=result.threads)
    return valid.score("bleu", valid.translate(translator)[0])


def _depths(stacks: dict[str, Stack], named: tuple[int, ...] | None) -> list[int]:
    """Take the depths that were named, or trained; of any other model, an even spread."""

    def problems(depth: int) -> list[str]:
        found = (
            depth_problems(name, stack, own_depth(stack, depth), "--depths")
            for name, stack in stacks.items()
        )
        return [problem for each in found for problem in each]

    if named:
        refuse("cannot measure at these depths", [p for depth in named for p in problems(depth)])
        return sorted(set(named))
    gated = [s for s in stacks.values() if s.gates and not follows_another(s)]
    depths = {depth for stack in gated for depth in trained_depths(stack)}
    if not any(stack.gates and stack.gates.trained_depths for stack in gated):
        layers = min(len(stack.layers) for stack in stacks.values())
        depths.update(thinned(range(1, layers + 1), _MOST_DEPTHS))
    return sorted(depth for depth in depths if not problems(depth))


def _runs(
    engines: tuple[str, ...], depths: list[int], trials: list[Trial]
) -> list[tuple[str, int, Trial]]:
    return [
        (e, depth, trial) for e in dict.fromkeys(engines) for depth in depths for trial in trials
    ]


def _measure(
    trial: Trial,
    translator: Translator,
    engine: str,
    depth: int,
    manifest: ExportManifest,
    size: float,
) -> Measurement:
    translations, seconds = trial.translate(translator)
    return Measurement(
        pair=str(trial.pair),
        depth=depth,
        engine=engine,
        trained=str(trial.pair) not in manifest.get("untrained", ()),
        bleu=trial.score("bleu", translations),
        chrf=trial.score("chrf", translations),
        sentences=len(translations),
        sentences_per_second=len(translations) / seconds,
        latency_ms=1000 * trial.latency(translator),
        megabytes=size,
    )


class _Exporter:
    """Writes one export after another to `folder`, and notes in `result` what it cannot write."""

    def __init__(self, checkpoint: Path, data: DataBin, folder: Path, result: Tradeoff) -> None:
        self._checkpoint, self._data, self.folder, self._result = checkpoint, data, folder, result

    def write(self, engine: str, depth: int, pair: Pair) -> ExportManifest | None:
        options = ExportOptions(pair=pair, depth=depth, data=self._data.folder)
        if (ranking := self._result.ranking) is not None:
            options = replace(options, depth=None, keep_layers=tuple(ranking[:depth]))
        try:
            if engine == "int8":
                return self._export(replace(options, format="ctranslate2", quantize="int8"))
            return self._export(options)
        except UserError as error:
            message, *reasons = str(error).split("\n  - ")
            reason = "; ".join(reasons) or message
        if engine == "int8":
            self._note(f"int8 is left out where it cannot be made: {reason}.")
            return None
        manifest = self._export(replace(options, pair=None))
        self._note(f"torch's figures are those of an export of all pairs: {reason}.")
        return manifest

    def _export(self, options: ExportOptions) -> ExportManifest:
        with without_warnings():
            return export([self._checkpoint], self.folder, options)

    def _note(self, note: str) -> None:
        if note not in self._result.notes:
            self._result.notes.append(note)
