"""The studies of the docs. A finished run in OUT is not trained again."""

from importlib import import_module
from pathlib import Path

import typer

_TATOEBA = "RAW holds Tatoeba's es, fr, de and nl."
_SEVEN = "RAW holds Tatoeba's seven languages, as train.es-en.tsv.xz and so on."
_MULTI30K = "RAW holds Multi30k."
_STUDIES = {
    "race": ("race", f"The CPU time to a BLEU of 35, against stock fairseq. {_MULTI30K}"),
    "converged": ("converged", f"Depths, gates and norms at convergence. {_MULTI30K}"),
    "rankings": ("rankings", f"Ways to rank the layers of nested depths. {_TATOEBA}"),
    "defaults": ("defaults", f"The gates' defaults against tuned flags. {_TATOEBA}"),
    "kinship": ("kinship", f"Do related languages keep the same layers? {_SEVEN}"),
    "gate-sources": ("gate_sources", f"Gates from the languages and the input. {_MULTI30K}"),
    "very-deep": ("very_deep", "Gates against 100 static layers. RAW holds tatoeba and ptb."),
    "halve-stock": ("halving_stock", f"Halve a model that plain fairseq trains. {_SEVEN}"),
    "halve-roberta": ("halving_roberta", f"Download roberta-base, and halve it. {_MULTI30K}"),
    "pruning": ("pruning", f"Pruning by LCA against its controls. {_MULTI30K}"),
    "frozen": ("frozen_embeddings", f"What frozen embeddings cost, and why. {_TATOEBA}"),
    "norms": ("adanorm", f"AdaNorm's settings, and the norms without a gain. {_MULTI30K}"),
    "muir-transformer": ("muir_transformer", f"MUiR against plain Transformers. {_MULTI30K}"),
    "muir-domains": ("muir_domains", "MUiR across domains. RAW holds cifar10, ptb and binding."),
    "muir-sequence": ("muir_sequence", f"A second pair, after the first. {_MULTI30K}"),
    "awd-lstm": ("awd_lstm", "AWD-LSTM with and without MUiR. RAW holds the Penn Treebank."),
}

app = typer.Typer()


def _add_study(name: str, module: str, summary: str) -> None:
    @app.command(name, help=summary)
    def study(raw: Path, out: Path) -> None:
        import_module(f"benchmarks.studies.{module}").run(raw, out)


for _name, (_module, _summary) in _STUDIES.items():
    _add_study(_name, _module, _summary)

if __name__ == "__main__":
    app()
