"""``--train-depths`` with two gated stacks of different depths."""

import pytest
import torch

from fairseq_ext import UserError
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.surgery.depths import run_at_depth
from tests import toy
from tests.commands import GATED, logged, ok, train


def both(encoder, decoder, **flags):
    sizes = {"encoder_layers": encoder, "decoder_layers": decoder}
    return toy.build(encoder_latent_layer=True, **sizes, **{"train_depths": "50%,100%"} | flags)


def kept(trained):
    return [int(gates.mask()[0].sum()) for gates in trained.gates.values()]


@pytest.mark.parametrize(
    ("layers", "flags", "depths"),
    [
        ((2, 4), {}, [[1, 2], [2, 4]]),
        ((6, 2), {}, [[3, 1], [6, 2]]),
        ((2, 4), {"train_depths": "100%,25%,50%"}, [[1, 1], [1, 2], [2, 4]]),
        ((8, 2), {"train_depths": "25%,50%,100%"}, [[4, 1], [8, 2]]),
        ((6, 4), {"train_depths": "2,4"}, [[2, 2], [4, 4]]),
        ((3, 4), {"train_depths": "1,4", "encoder_train_depths": "2,3"}, [[2, 1], [3, 4]]),
    ],
)
def test_each_trained_depth_is_the_network_that_runs_at_it(layers, flags, depths):
    tokens = torch.tensor([[5, 6, 7, 2]])
    batch = tokens, torch.tensor([4]), tokens, ["en-es"]
    trained = both(*layers, **flags)
    asked = trained.gates["decoder"].trained_depths
    for depth, output, expected in zip(
        asked, trained.model(*batch, depths=asked), depths, strict=True
    ):
        run_at_depth(trained.model, depth)
        assert kept(trained) == expected
        torch.testing.assert_close(trained.model(*batch)[0], output[0])


def test_a_target_names_the_decoders_depth_and_the_encoder_follows():
    assert kept(both(2, 4, target_layers=2)) == [1, 2]
    assert kept(both(2, 4, target_layers=4)) == [2, 4]
    assert kept(both(6, 2, target_share=0.5)) == [3, 1]


@pytest.mark.parametrize(
    ("own", "reason"),
    [
        ("1", "a depth for each"),
        ("2,1", "must grow"),
        ("1,3", "--encoder-layers, 2"),
        ("x", "a list"),
    ],
)
def test_encoder_depths_that_do_not_fit_are_refused(own, reason):
    with pytest.raises(UserError, match=reason):
        both(2, 4, encoder_train_depths=own)


def test_it_trains_resumes_and_is_exported_at_a_trained_depth(data, tmp_path):
    flags = (
        GATED,
        "--encoder-latent-layer --train-depths 50%,100% --soft-update 1 --commit-update 2",
    )
    train(data, tmp_path, *flags, "--max-update 2")
    run = train(data, tmp_path, *flags, "--max-update 3")
    stats = logged(run, "valid")[-1]
    assert stats["valid_loss"] == stats["valid_loss_depth_4"] != stats["valid_loss_depth_2"]
    export = ok("export", run.last, "--depth 2 --out", tmp_path / "half")
    assert kept(open_model(tmp_path / "half")) == [1, 2]
    assert "never trained" not in export.log
