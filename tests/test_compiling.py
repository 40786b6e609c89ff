"""``--compile-layers``, traced by torch but run without its code generator, which takes minutes."""

import pytest
import torch

from fairseq_ext import UserError
from fairseq_ext.nn import compiled
from tests import toy
from tests.commands import GATED, train


def test_one_graph_a_stack_serves_all_gates_and_batches_and_changes_nothing(
    data, tmp_path, monkeypatch
):
    graphs = []

    def count(graph, inputs):
        graphs.append(graph)
        return graph

    counting = torch.compile(compiled._run, dynamic=True, fullgraph=True, backend=count)
    monkeypatch.setattr(compiled, "_compiled", lambda: counting)
    flags = (
        f"{GATED} --target-layers 2 --gate-init 0 --soft-update 2 --commit-update 4 --max-update 7 "
        "--dropout 0 --adam-eps 1e-2 --max-tokens 100 --max-valid-steps 0"
    )
    plain = train(data, tmp_path / "plain", flags)
    ours = train(data, tmp_path / "compiled", flags, "--compile-layers")
    assert len(graphs) == 2
    toy.assert_same_weights(plain.last, ours.last, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("flag", ["--muir", "--log-gradient-stats", "--arch transformer"])
def test_what_cannot_be_compiled_is_refused_at_the_start(data, tmp_path, flag):
    with pytest.raises(UserError, match=r"--compile-layers (does not work with|needs one of)"):
        train(data, tmp_path, GATED, "--compile-layers --max-update 9", flag)
