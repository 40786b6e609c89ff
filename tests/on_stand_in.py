"""The process that test_devices.py starts. It runs every case on the stand-in device.

It only records what each case gave, or how it failed; the tests judge that.
"""

import json
import sys
import traceback
from functools import partial
from pathlib import Path

import torch

import fairseq_ext
from benchmarks import common, stand_in
from benchmarks.gpu import checks
from benchmarks.gpu.commands import PRECISIONS
from benchmarks.gpu.machine import Device
from benchmarks.stand_in import counting
from fairseq_ext.methods.lca import Probe, Tracker
from tests import toy
from tests.commands import MULTITASK, PLUGIN, fairseq, hypotheses, logged, ok
from tests.composing import compose_once

OTHER_TASKS = {
    "language model": "{text} --task ext_language_modeling --tokens-per-sample 24 "
    "--arch latent_transformer --criterion latent_depth_cross_entropy --target-layers 1 "
    "--commit-update 2 --decoder-layers 2 --decoder-embed-dim 16 --decoder-ffn-embed-dim 32",
    "stock": f"{{data}} -s en -t es --arch transformer {common.size_flags(1, 1, 16, 32, 2)}",
}
MISTAKES = {
    "add": lambda x: x + torch.ones(2),
    "concatenate": lambda x: torch.cat([x, torch.ones(2)]),
    "index the cpu": lambda x: torch.ones(2)[x.long()],
    "write to the cpu": lambda x: torch.ones(()).add_(x[0]),
    "numpy": lambda x: x.numpy(),
}
READS = {
    "item": lambda x: x[0].item(),
    "tolist": lambda x: x.tolist(),
    "bool": lambda x: bool(x.any()),
    "nonzero": lambda x: x.nonzero(),
    "mask": lambda x: x[x > 0],
    "none": lambda x: (x * torch.tensor(2.0)).masked_fill(x > 0, 1).sum(),
}


class Cases:
    def __init__(self, folder, data, teacher, raw):
        self.folder, self.data, self.teacher, self.raw = folder, data, teacher, raw
        self.sentences = toy.lines(raw / "test.en")[:8]
        self.checks = checks.Checks(Device.stand_in, data, folder, width=16)

    def all(self):
        for name, mistake in MISTAKES.items():
            yield f"mistake/{name}", partial(mistake, torch.ones(2, device="cuda"))
        for name, read in READS.items():
            yield f"reads/{name}", partial(self.count, read)
        yield "random state", self.probe_with_random_numbers
        for precision in PRECISIONS:
            for method in checks.METHODS:
                yield f"{method}/{precision}", partial(self.train, method, precision)
            yield f"allocation/{precision}", partial(self.checks.allocation, precision)
        for precision, dtype in checks.DTYPES.items():
            yield f"export/{precision}", partial(self.checks.decoding, precision)
            yield f"translate/{precision}", partial(self.translate, f"cuda:0 --dtype {dtype}")
        yield "translate/cpu", partial(self.translate, "cpu")
        for name in OTHER_TASKS:
            yield name, partial(self.train_other_task, name)
        yield "pruning", self.prune
        yield "domains", self.train_domains
        yield "resumed", self.resume_with_noise
        yield "generate", self.generate
        yield "decoding waits", self.decoding_waits

    def count(self, read):
        x = torch.ones(2, device="cuda")
        with stand_in.recorded() as waits:
            read(x)
        return len(waits.reads)

    def probe_with_random_numbers(self):
        model, drawn = torch.nn.Linear(1, 1).cuda(), []

        def draw(_):
            drawn.append(torch.rand(1, device="cuda"))
            return drawn[-1]

        torch.manual_seed(0)
        expected = torch.rand(1, device="cuda").item()
        torch.manual_seed(0)
        Tracker(model, Probe(draw, lambda x: model(x).sum()), window=1).step()
        after = torch.rand(1, device="cuda").item()
        return {"expected": expected, "after": after, "probes": torch.cat(drawn).tolist()}

    def train(self, method, precision):
        on_cpu = self.checks.loss(method, Device.cpu, "fp32")
        with counting.by_update() as updates:
            loss = self.checks.loss(method, Device.stand_in, precision)
        waits = [(each.ours, each.by_line()) for each in updates]
        return {"loss": loss, "on_cpu": on_cpu, "waits": waits}

    def train_other_task(self, name):
        if not (text := self.folder / "text").exists():
            ok("prepare", self.raw, "--langs en,de --out", text)
        flags = OTHER_TASKS[name].format(data=self.data, text=text)
        flags += f" --user-dir fairseq_ext {checks.LCA} --no-save --max-valid-steps 0"
        return [
            checks.train_without_noise(f"{flags} {where} --save-dir {self.folder}/other", (3,))
            for where in ("--cpu", PRECISIONS["fp16"])
        ]

    def prune(self):
        """On a device, fp16 keeps all masters in one flat tensor, which the cuts must follow."""
        flags = (
            f"{self.data} {self.checks.sizes} {common.PLUGIN} --arch deep_transformer --no-save "
            "--prune-by-lca --prune-heads 0.5 --prune-ffn 0.5 --prune-start-update 2 "
            f"--prune-end-update 4 --prune-cuts 2 --save-dir {self.folder}/pruned"
        )
        on_cpu = checks.train_without_noise(f"{flags} --cpu", (6,))
        with counting.by_update() as updates:
            loss = checks.train_without_noise(f"{flags} {PRECISIONS['fp16']}", (6,))
        return {"loss": loss, "on_cpu": on_cpu, "waits": [each.ours for each in updates]}

    def train_domains(self):
        images, dna = toy.write_domains(self.folder)
        flags = f"--domains image={images},dna={dna} --domain-batch-sizes image=4,dna=4 --amp"
        method = "--muir --muir-context 1 --muir-generation 1 --max-update 2 --max-valid-steps 0"
        run = fairseq("train", MULTITASK, flags, method, "--no-save --save-dir", self.folder / "d")
        return float(logged(run, "valid")[-1]["valid_loss"])

    def resume_with_noise(self):
        flags = self.data, checks.SHORT_RUN, self.checks.sizes, common.OURS, "--dropout 0.2"
        gates = "--target-layers 1 --commit-update 3 --disable-validation"
        for name, more in (("whole", "4"), ("resumed", f"2 {checks.LCA}"), ("resumed", "4")):
            fairseq("train", *flags, gates, "--save-dir", self.folder / name, "--max-update", more)

    def generate(self):
        flags = PLUGIN, "-s en -t es --beam 2 --max-len-b 8 --path", self.teacher
        return [hypotheses(fairseq("generate", self.data, *flags, p)) for p in ("--cpu", "--fp16")]

    def translate(self, where):
        text = "\n".join(self.sentences)
        return ok(
            "translate", self.teacher, "-t es --beam 2 --device", where, stdin=text
        ).out.splitlines()

    def decoding_waits(self):
        translator = fairseq_ext.load(self.teacher, "cuda")
        sentences, pair = [["▁red", "▁cat"], ["▁dog"]], translator.find_pair("en", "es")
        return [counting.of_a_decoding_step(translator.engine, sentences, pair, b) for b in (1, 3)]


def main(folder, *inputs):
    stand_in.install()
    compose_once()
    results = {}
    for name, case in Cases(folder, *inputs).all():
        try:
            results[name] = {"value": case()}
        except (Exception, SystemExit):
            results[name] = {"error": traceback.format_exc()}
    (folder / "results.json").write_text(json.dumps(results, default=repr))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
