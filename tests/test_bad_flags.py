"""A mistake in a command's flags is told at once, without the seconds that torch takes to load."""

import json
import sys

from fairseq_ext.cli.main import app
from tests.commands import ROOT, spawn

RUN, DATA, RAW = (ROOT / "tests/stored/v1" / name for name in ("run", "data-bin", "raw"))
MISTAKES = {
    "demo --updates 1": "--updates",
    "download nothing --out o": "nothing",
    f"extract nothing {RAW} --lang-pairs en-de --out o": "nothing",
    f"prepare {RAW} --lang-pairs en-de --subword-type word --out o": "--subword-type",
    "flags": "name a config",
    "layers nowhere": "nowhere",
    f"depths {RUN} --data {DATA} --lengths 0,5": "--lengths",
    f"lca {RUN} --by nothing": "nothing",
    "sharing nowhere": "nowhere",
    f"evaluate {RUN} --data {DATA} --lowercase": "--tokenised",
    f"evaluate {RUN} --data {DATA} --beam 0": "--beam",
    f"compare {RUN} --metric nothing": "--metric",
    f"report {RUN} --chart-format gif": "--chart-format",
    f"tradeoff {RUN} --data {DATA} --depths 1,x": "--depths",
    f"tradeoff {RUN} --data {DATA} --engines onnx": "--engines",
    f"export {RUN} --depth 1 --keep-layers 0 --out o": "give one",
    f"translate {RUN} --depth 0": "--depth",
    f"export {RUN} --format onnx --out o": "--format",
    f"export {RUN} --last 2 --quantize int8 --out o": "--quantize",
    f"export {RUN} --pair english --out o": "english",
    f"export {RUN} --depth 0 --out o": "--depth",
    "export nowhere --out o": "nowhere",
    f"translate {RUN} --nbest 9": "--beam",
    f"translate {RUN} --device tpu": "tpu",
    f"translate {RUN} --input nowhere": "nowhere",
    f"translate {RUN} --encoding nothing": "--encoding",
    f"translate {RUN} --subword-model nowhere": "nowhere",
    "translate nowhere": "nowhere",
    f"convert {RUN} --data nowhere --out o": "nowhere",
    f"shrink {RUN} {RAW} --lang-pairs en-de --speedup 0 --out o": "--speedup",
    f"teach {RUN} nowhere --lang-pairs en-de --out o": "nowhere",
    "step o": "Missing argument",
}
PROGRAM = """
import contextlib, io, json, sys
from fairseq_ext.cli.main import main

for command in sys.argv[1:]:
    with contextlib.redirect_stderr(said := io.StringIO()):
        try:
            main(command.split())
        except SystemExit as stop:
            print(json.dumps([stop.code, said.getvalue(), "torch" in sys.modules]))
"""


def test_every_command_rejects_a_bad_flag_before_torch_is_imported(tmp_path):
    commands = {each.callback.__name__ for each in app.registered_commands}
    assert {mistake.split()[0] for mistake in MISTAKES} == commands
    run = spawn(sys.executable, "-c", PROGRAM, *MISTAKES, cwd=tmp_path, input="")
    assert run.returncode == 0, run.stderr
    for (command, named), line in zip(MISTAKES.items(), run.stdout.splitlines(), strict=True):
        code, said, has_torch = json.loads(line)
        assert code and named in f"{code} {said}", command
        assert not has_torch, command
    assert not list(tmp_path.iterdir())
