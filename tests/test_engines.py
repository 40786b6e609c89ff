"""int8 on processors where it overflows, threads, and the work that plain translation skips."""

import json
import os
import platform
import sys
from unittest.mock import patch

import ctranslate2
import numpy as np
import pytest
import torch

import fairseq_ext
from fairseq_ext import UserError
from fairseq_ext.serving import threads
from tests.commands import ext, ok, spawn
from tests.test_export import saved
from tests.test_search import build

LINES = ["w3 w4 w5 w9 w1 w1", "w7", "w8 w2", "w5 w6 w2 w3"]
WITHOUT_VNNI = {"CT2_USE_MKL": "0", "ONEDNN_MAX_CPU_ISA": "AVX2"}
ON_X86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86")


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engines")
    saved(build(pairs="en-de", max_target_positions=16), folder / "model.pt")
    for name, flags in (("float32", ""), ("int8", "--quantize int8")):
        ok("export", folder / "model.pt", "--format ctranslate2", flags, "--out", folder / name)
    return {"torch": folder / "model.pt", "float32": folder / "float32", "int8": folder / "int8"}


SCORING = """
import json, os, sys, ctranslate2, fairseq_ext
folder, lines = sys.argv[1], sys.argv[2:]
ctranslate2.Translator(folder).score_batch([["w1"]], [["w1"]])  # which fixes its kernels for good
environment, found = dict(os.environ), {}
for dtype in (None, "int8"):
    scores = fairseq_ext.load(folder, "cpu", dtype=dtype).score(lines, lines)
    found[dtype or "default"] = [p for each in scores for p in each.log_probs]
assert dict(os.environ) == environment and "torch" not in sys.modules
print(json.dumps(found))
"""


def gaps_to_torch(paths, environment):
    """Return the mean gaps in nats a token, by default and with dtype="int8", and the warnings."""
    run = spawn(sys.executable, "-c", SCORING, paths["int8"], *LINES, env=environment)
    assert run.returncode == 0, run.stderr
    scores = fairseq_ext.load(paths["torch"], "cpu").score(LINES, LINES)
    expected = np.concatenate([each.log_probs for each in scores])
    gaps = {name: abs(expected - found).mean() for name, found in json.loads(run.stdout).items()}
    return gaps, run.stderr


@ON_X86
def test_int8_weights_are_right_where_int8_products_overflow(paths):
    gaps, warnings = gaps_to_torch(paths, WITHOUT_VNNI)
    assert gaps["default"] < 0.05 < gaps["int8"]
    assert warnings.count("--dtype int8 overflows on this processor") == 1


@ON_X86
def test_the_cards_program_avoids_the_overflow_too(paths):
    card = (paths["int8"] / "README.md").read_text(encoding="utf-8")
    program = card.partition("```python\n")[2].partition("```")[0]
    program += "print(translator.compute_type)"
    run = spawn(sys.executable, "-c", program, env=WITHOUT_VNNI, cwd=paths["int8"])
    assert run.stdout.splitlines()[-1:] == ["float32"], run.stderr


def test_int8_is_kept_where_it_is_right(paths):
    with patch("fairseq_ext.serving.ctranslate2_engine.int8_overflows", return_value=False):
        default, asked = (
            fairseq_ext.load(paths["int8"], "cpu", dtype=dtype).score(LINES, LINES)
            for dtype in (None, "int8")
        )
    assert default == asked != fairseq_ext.load(paths["int8"], dtype="fp32").score(LINES, LINES)


def test_the_check_in_an_export_finds_overflow_exactly_where_there_is_some(paths):
    check = ctranslate2.Generator(str(paths["int8"] / "int8-check"))
    total = np.array(check.forward_batch([["<s>"]]))[0, 0, 3]
    (answer,) = check.generate_batch([["<s>"]], max_length=1)
    assert answer.sequences == [["default" if total == pytest.approx(16) else "float32"]]
    assert total == pytest.approx(16) or total == pytest.approx(8 * 255 / 127**2)  # clipped pairs
    assert not (paths["float32"] / "int8-check").exists()


def test_ctranslate2_gets_its_threads_and_torch_keeps_its_own(paths, monkeypatch):
    before = torch.get_num_threads()
    monkeypatch.setenv("OMP_NUM_THREADS", str(before + 5))
    with patch.object(ctranslate2, "Translator", wraps=ctranslate2.Translator) as made:
        ok("translate", paths["int8"], "--beam 1 --max-len-b 1", stdin="w1")
        ok("translate", paths["int8"], "--beam 1 --max-len-b 1 --threads", before + 1, stdin="w1")
    assert [call.kwargs["intra_threads"] for call in made.call_args_list] == [
        before + 5,
        before + 1,
    ]
    assert torch.get_num_threads() == before


def test_tradeoff_reports_the_threads_that_both_engines_had(data, learned, tmp_path):
    count, flags = torch.get_num_threads() + 1, "--beam 1 --sentences 1 --latency-sentences 1"
    flags += f" --depths 2 --lang-pairs en-es --json --threads {count} --data"
    with (
        patch.object(ctranslate2, "Translator", wraps=ctranslate2.Translator) as made,
        patch.object(torch, "set_num_threads", wraps=torch.set_num_threads) as told,
    ):
        run = ok("tradeoff", learned.best, flags, data, "--save", tmp_path / "tradeoff.json")
    assert json.loads(run.out)["threads"] == made.call_args.kwargs["intra_threads"] == count
    told.assert_any_call(count)


def test_torch_has_the_threads_only_while_the_model_computes(paths):
    before, seen = torch.get_num_threads(), set()
    model = fairseq_ext.load(paths["torch"], "cpu", threads=before + 1)
    embeddings = model.engine.model.encoder.embed_tokens
    embeddings.register_forward_hook(lambda *_: seen.add(torch.get_num_threads()))
    for _ in model.stream(LINES[:2], beam=1, max_len_b=1, buffer_size=1):
        assert torch.get_num_threads() == before
    model.score("w1", "w2")
    assert seen == {model.engine.threads} == {before + 1} and torch.get_num_threads() == before


@pytest.mark.parametrize(
    "variable, quota, expected",
    [
        ("3", "max 100000", 3),
        ("3,1", "100000 100000", 3),
        ("", "max 100000", 6),
        ("0", "150000 100000", 2),
        ("many", None, 6),
    ],
)
def test_the_default_is_what_the_process_may_use(variable, quota, expected, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    monkeypatch.setattr(threads, "_QUOTA", tmp_path / "cpu.max")
    if quota:
        (tmp_path / "cpu.max").write_text(quota)
    assert threads.usable_threads() == expected


def test_a_count_of_threads_that_cannot_be_is_refused(paths):
    assert "--threads must be" in ext("translate", paths["int8"], "--threads 0").error
    for count in (-1, 1.5, "2", 10**6):
        with pytest.raises(UserError, match="--threads must be a whole number"):
            fairseq_ext.load(paths["int8"], threads=count)


@pytest.mark.parametrize("beam", [1, 3])
def test_outputs_at_the_limit_are_rescored_only_where_scores_are_wanted(paths, beam):
    model, options = (
        fairseq_ext.load(paths["float32"]),
        {"min_len": 4, "max_len_b": 4, "beam": beam},
    )
    with patch.object(type(model.engine), "score", side_effect=AssertionError("a further pass")):
        texts = model.translate(LINES, **options)
        flags = f"--min-len 4 --max-len-b 4 --beam {beam}"
        printed = ok("translate", paths["float32"], flags, stdin="\n".join(LINES)).out
    assert printed.splitlines() == texts
    for line, text, found in zip(
        LINES, texts, model.stream(LINES, nbest=beam, **options), strict=True
    ):
        assert dict(found)[text] == pytest.approx(model.score(line, text).score, abs=1e-4)


def test_without_scores_an_output_that_ended_still_competes_with_those_cut_off(paths):
    model, mixed = fairseq_ext.load(paths["float32"]), []
    for limit in range(2, 12):
        options = {"beam": 12, "max_len_b": limit, "length_penalty": 0.5}
        ranked = model.stream(LINES, nbest=12, **options)
        mixed += [
            (text, found[0].text)
            for text, found in zip(model.translate(LINES, **options), ranked, strict=True)
            if any(len(each.text.split()) < limit for each in found)
        ]
    assert mixed and all(text == best for text, best in mixed)
