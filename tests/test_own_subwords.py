"""Models that were trained on a data-bin of fairseq-preprocess, with their users' own subwords."""

import io
import json
import shutil
from types import SimpleNamespace

import pytest
import sentencepiece
from subword_nmt.learn_bpe import learn_bpe

import fairseq_ext
from fairseq_ext.text.moses import tokenise
from fairseq_ext.text.subwords import BpeCodes, Subwords
from tests import toy
from tests.cards import card_program
from tests.commands import PLUGIN, ext, fairseq, hypotheses, ok, train

LINES = ["red cat, runs!", "blue dog's sleeps here", "green bird sings"]
TINY = "--encoder-layers 1 --decoder-layers 1 --max-update 25 --max-target-positions 40"


def learn_sentencepiece(lines, size):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, vocab_size=size, model_type="bpe"
    )
    return model.getvalue()


@pytest.fixture(scope="module", params=["sentencepiece", "subword_nmt"])
def own(request, tmp_path_factory):
    """A stock model with SentencePiece, or one of ours with Moses's tokens and BPE codes."""
    folder = tmp_path_factory.mktemp("own")
    toy.write_corpus(folder, (("test", 4), ("valid", 4), ("train", 100)))
    texts = {path: toy.lines(path) + LINES for path in sorted(folder.glob("*.e[ns]"))}
    lines, file = [line for each in texts.values() for line in each], folder / "mine.model"
    if request.param == "sentencepiece":
        file.write_bytes(learn_sentencepiece(lines, 60))
        split = Subwords(file.read_bytes()).split
        named, task = f"--bpe sentencepiece --sentencepiece-model {file}", "--task translation"
    else:
        learn_bpe([tokenise(line, "en") for line in lines], codes := io.StringIO(), 25)
        file.write_text(codes.getvalue())

        def split(line):
            return BpeCodes(codes.getvalue()).split(tokenise(line, "en"))

        named, task = f"-s en -t es --tokenizer moses --bpe subword_nmt --bpe-codes {file}", PLUGIN
    for path, each in texts.items():
        path.write_text("".join(" ".join(split(line)) + "\n" for line in each))
    splits = (f"--{name}pref {folder / name}" for name in ("train", "valid", "test"))
    fairseq("preprocess", "-s en -t es --destdir", data := folder / "bin", *splits)
    run = train(data, folder / "run", task, "--arch transformer", named, TINY)
    (folder / "in").write_text("\n".join(LINES) + "\n")
    typed = fairseq("interactive", data, task, named, "--path", run.last, "--input", folder / "in")
    segmented = [" ".join(split(line)) for line in LINES]
    return SimpleNamespace(
        model=run.last, data=data, file=file, segmented=segmented, typed=typed, folder=folder
    )


def scored(model, lines, **options):
    return [found[0] for found in fairseq_ext.load(model, verbatim=True, **options).stream(lines)]


def assert_as_fairseq(own, translations):
    assert [each.text for each in translations] == hypotheses(own.typed)
    bits = [float(row.split("\t")[1]) for row in own.typed.out.splitlines() if row[:2] == "D-"]
    assert [each.score / 0.693147 for each in translations] == pytest.approx(bits, abs=1e-4)


def test_what_the_checkpoint_names_is_applied_and_exported(own, tmp_path, monkeypatch):
    assert_as_fairseq(own, scored(own.model, LINES))
    assert_as_fairseq(own, scored(own.model, own.segmented))
    for kind in ("fairseq", "ctranslate2"):
        ok("export", own.model, "--pair en-es --format", kind, "--out", tmp_path / kind)
    assert_as_fairseq(own, scored(tmp_path / "fairseq", LINES))
    first, second = (
        fairseq_ext.load(model).translate(LINES, beam=1)
        for model in (own.model, tmp_path / "ctranslate2")
    )
    assert first == second
    monkeypatch.chdir(tmp_path / "fairseq")
    card = toy.lines(tmp_path / "fairseq/README.md")
    command = next(line for line in card if "fairseq-interactive" in line).split()[1:]
    typed = fairseq("interactive", *command, "--input", own.folder / "in")
    assert hypotheses(typed) == hypotheses(own.typed)
    translate = card_program(tmp_path / "fairseq", monkeypatch)["translate"]
    curly = [line.replace("'", "\u2019").replace(" ", "\u00a0") for line in LINES]
    assert list(map(translate, curly)) == hypotheses(own.typed)


def test_without_its_subword_model_it_refuses_to_guess(own, tmp_path, request):
    evaluate = "evaluate", own.model, "--json --beam 1 --data", own.data
    with_file = json.loads(ok(*evaluate).out)
    moved = shutil.move(own.file, tmp_path / "moved")
    request.addfinalizer(lambda: shutil.move(moved, own.file))
    run = ext("translate", own.model, stdin="\n" + LINES[0])
    assert "line 2 is not split" in run.error and "--subword-model" in run.error
    assert "mine.model, which is gone" in run.log and not run.out
    assert_as_fairseq(own, scored(own.model, own.segmented))
    assert_as_fairseq(own, scored(own.model, LINES, subword_model=moved))
    assert json.loads(ok(*evaluate).out) == with_file
    ok("export", own.model, "--subword-model", moved, "--out", tmp_path / "out")
    assert_as_fairseq(own, scored(tmp_path / "out", LINES))

    (tmp_path / "other").write_bytes(learn_sentencepiece(toy.WORDS["de"] * 9, 40))
    for name, error in (("other", "cannot produce"), ("out/README.md", "neither")):
        assert error in ext("translate", own.model, "--subword-model", tmp_path / name).error


def test_fastbpe_codes_split_as_those_of_subword_nmt():
    for codes in ("#version: 0.2\nc a\nca t</w>\n", "c a 9\nca t</w> 7\n"):
        assert BpeCodes(codes).split("cat cats") == ["cat", "ca@@", "t@@", "s"]


def test_a_line_that_is_mostly_unknown_gets_a_warning(learned):
    run = ok("translate", learned.best, "-t es --beam 1", stdin="red cat ☃\n赤い猫が走る\n" * 9)
    assert "line 2 is mostly unknown" in run.log and "line 1 " not in run.log
    assert run.log.count("mostly unknown") == 5
