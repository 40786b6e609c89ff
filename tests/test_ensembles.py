"""Models of different kinds in one ensemble, and --replace-unk."""

import pytest
import torch

from fairseq_ext import UserError
from tests.commands import PLUGIN, fairseq, hypotheses, ok, train


@pytest.fixture(scope="module")
def stock(learned, tmp_path_factory):
    """It has no gates and no language tokens, yet computes what `learned` does for en-de."""
    folder = tmp_path_factory.mktemp("stock") / "model"
    ok("export", learned.best, "--pair en-de --out", folder)
    state = torch.load(folder / "model.pt")
    torch.save({**state, "task_state": {}}, folder / "plain.pt")
    return folder / "plain.pt"


def test_a_stock_and_a_gated_model_decode_together_in_either_order(data, learned, stock):
    def scores(*paths):
        joined = ":".join(map(str, paths))
        run = fairseq("generate", data, PLUGIN, "-s en -t de --beam 2 --path", joined)
        rows = sorted(line.split("\t") for line in run.out.splitlines() if line[:2] == "H-")
        return [row[2] for row in rows], torch.tensor([float(row[1]) for row in rows])

    texts, alone = scores(learned.best)
    for paths in ((stock, learned.best), (learned.best, stock)):
        together = scores(*paths)
        assert together[0] == texts
        torch.testing.assert_close(together[1], alone, rtol=0, atol=1e-4)
    with pytest.raises(UserError, match="models of one kind"):
        both = f"{stock}:{learned.best}"
        fairseq("generate", data, PLUGIN, "-s en -t de --score-reference --path", both)


def test_replace_unk_copies_the_source_word_or_looks_it_up(raw, tmp_path):
    data = tmp_path / "bin"
    fairseq("preprocess", "-s en -t es --destdir", data, "--trainpref", raw / "train")
    flags = "--arch deep_transformer --max-update 1 --disable-validation --valid-subset train"
    last = train(data, tmp_path, PLUGIN, flags).last
    (tmp_path / "in").write_text("Zanzibar\n\nTimbuktu\n")
    (tmp_path / "words").write_text("Timbuktu Tombuctú\n")
    always_unknown = "--unkpen -99 --max-len-b 1 --buffer-size 9 --batch-size 9 --input"
    command = "interactive", data, PLUGIN, "--path", last, always_unknown, tmp_path / "in"
    assert hypotheses(fairseq(*command)) == ["<unk>", "", "<unk>"]
    assert hypotheses(fairseq(*command, "--replace-unk")) == ["Zanzibar", "", "Timbuktu"]
    looked_up = fairseq(*command, "--replace-unk", tmp_path / "words")
    assert hypotheses(looked_up) == ["Zanzibar", "", "Tombuctú"]
