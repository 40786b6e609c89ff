import pytest

from fairseq_ext import UserError
from tests.commands import GATED, train


@pytest.mark.parametrize("score", ["--prune-by-lca", "--prune-by lca"])
def test_lca_cannot_prune_where_each_sentence_chooses_its_layers(score, data, tmp_path):
    with pytest.raises(UserError, match=f"{score} cannot allocate"):
        train(data, tmp_path, GATED, "--gates-from input --max-update 20 --prune-ffn 0.5", score)
