"""The five methods of the MUiR paper on its three domains, at two rates each."""

from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks.common import print_markdown
from benchmarks.studies.forking import best, column, train_forked, train_seeds, validate_on_test
from benchmarks.studies.halving import once
from benchmarks.studies.trials import with_error
from fairseq_ext import recipes

METHODS = {
    "single": "Single task",
    "classical": "Classical sharing",
    "adapters": "Parallel adapters",
    "hierarchical": "MUiR, hierarchical start",
    "muir": "MUiR",
}
METRICS = {
    "image_error": ("LeNet, error %", 1),
    "text_perplexity": ("LSTM, perplexity", 1),
    "dna_squared_error": ("DeepBind, squared error", 3),
}
"""Each has a heading, and so many digits."""
RATES = (0.002, 0.008)
"""The second is what MUiR's modules get from the first."""
UPDATES = 500
TESTED = ("single", "muir")
"""These then take three seeds at their better rate."""


def run(raw: Path, out: Path) -> None:
    text = once("prepare", raw / "ptb", out / "text-bin", "--langs", "en", "--vocab-size", 1000)
    domains = f"--domains image={raw / 'cifar10'},dna={raw / 'binding'},text={text}"

    def command(method: str, rate: float) -> str:
        overrides = f"sharing={method} optimization.lr=[{rate}] optimization.max_update={UPDATES}"
        flags = recipes.command_flags(recipes.compose("muir_domains", overrides.split()), "train")
        return " ".join([*flags, domains, "--domain-batch-sizes image=64,dna=64,text=10"])

    rates, rows = {}, []
    for method, name in METHODS.items():
        trials = train_forked({rate: command(method, rate) for rate in RATES}, out)
        rates[method] = best(trials)
        rows += [[name, rate, *map(each.valid.get, METRICS)] for rate, each in trials.items()]
    headings = [heading for heading, _ in METRICS.values()]
    print_markdown(["Validation", "Rate", *headings], rows)
    tester = partial(validate_on_test, f"--task ext_multitask --batch-size 1 {domains}")
    systems = train_seeds({m: command(m, rates[m]) for m in TESTED}, out, tester)
    print_markdown(
        ["Test", "Rate", *headings, "Parameters"],
        [
            [
                METHODS[method],
                rates[method],
                *(with_error(column(runs, key), digits) for key, (_, digits) in METRICS.items()),
                f"{fmean(each.parameters for each in runs):,.0f}",
            ]
            for method, runs in systems.items()
        ],
    )
