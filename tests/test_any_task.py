"""Callbacks on fairseq's own tasks, and on a user's."""

import json
import sys

import pytest

from fairseq_ext import UserError
from fairseq_ext.analysis import lca
from tests import toy
from tests.commands import SIZES, ok, spawn, train

WATCHING = "--lca --lca-window 2 --lca-fixed-batches 4 --lca-probe-batches 2 --log-gradient-stats"
SHORT = "--max-update 6 --log-interval 2 --lr 0.002 --max-valid-steps 1"
LONE = "--{0}-layers 2 --{0}-embed-dim 32 --{0}-ffn-embed-dim 32 --{0}-attention-heads 2".format
OWN_TASK = """
import fairseq_ext
from fairseq.tasks import LegacyFairseqTask, register_task
from fairseq.tasks.translation import TranslationTask, load_langpair_dataset


@register_task("backwards")
class Backwards(LegacyFairseqTask):
    @staticmethod
    def add_args(parser):
        parser.add_argument("data")
        parser.add_argument("--freeze-embeddings", help="a flag of its own, of the same name")

    @property
    def source_dictionary(self):
        return self.load_dictionary(f"{self.args.data}/dict.en.txt")

    target_dictionary = source_dictionary

    def load_dataset(self, split, **_):
        words = self.source_dictionary
        self.datasets[split] = load_langpair_dataset(
            self.args.data, split, "es", words, "en", words, False, None, 1, True, False, 99, 99
        )
"""
TASKS = {
    "translation": f"--arch transformer -s en -t es --checkpoint-activations {SIZES}",
    "translation_multi_simple_epoch": (
        "--arch transformer --lang-pairs en-es,en-de --decoder-langtok "
        f"--sampling-method temperature --sampling-temperature 2 {SIZES}"
    ),
    "language_modeling": f"--arch transformer_lm --tokens-per-sample 24 {LONE('decoder')}",
    "masked_lm": f"--arch roberta --criterion masked_lm --tokens-per-sample 24 {LONE('encoder')}",
    "backwards": f"--arch transformer --freeze-embeddings never {SIZES}",
}


@pytest.fixture(scope="module")
def places(raw, data, tmp_path_factory):
    """Gives a task's data and its --user-dir."""
    folder = tmp_path_factory.mktemp("any-task")
    ok("prepare", raw, "--langs en --out", folder / "text")
    (own := folder / "tasks_of_a_user").mkdir()
    (own / "__init__.py").write_text(OWN_TASK)
    return lambda task: (
        folder / "text" if task in ("language_modeling", "masked_lm") else data,
        own if task == "backwards" else "fairseq_ext",
    )


def run(places, task, folder, *flags):
    data, user_dir = places(task)
    command = "--task", task, "--user-dir", user_dir, TASKS[task], SHORT
    return train(data, folder, *command, *flags, sizes="")


@pytest.mark.parametrize("task", TASKS)
def test_watching_changes_no_weight_and_the_commands_read_the_run(places, task, tmp_path):
    plain, watched = run(places, task, tmp_path / "a"), run(places, task, tmp_path / "b", WATCHING)
    first, second = (
        {k: t for k, t in toy.weights(each.last).items() if "_float_tensor" not in k}
        for each in (plain, watched)
    )
    assert [name for name in first if not first[name].equal(second[name])] == []
    assert sorted(path.suffix for path in (tmp_path / "a").iterdir()) == [".pt", ".pt"]

    view = lca.view(tmp_path / "b")
    assert view.updates.tolist() == [2, 4, 6]
    assert view.errors.change < -0.1
    assert abs(view.errors.total) < 0.3 * abs(view.errors.change)
    assert "layers.1" in ok("lca", tmp_path / "b", "--by head").out
    record = json.loads(toy.lines(tmp_path / "b/gradient_stats.jsonl")[-1])
    assert record["norms"] and max(record["layers"].values()) > 0
    if task in ("masked_lm", "backwards"):
        ok("report", tmp_path / "b")
        assert "LCA by layer" in (tmp_path / "b/report.html").read_text()


def test_a_stock_run_freezes_and_its_checkpoint_loads_in_plain_fairseq(places, tmp_path):
    flags = "--lca --lca-window 3 --freeze-embeddings --freeze-params 'decoder.layers.[01],*.bias'"
    last = run(places, "translation", tmp_path, flags).last
    sums = {row["group"]: row["sum"] for row in lca.view(tmp_path).rows()}
    assert sums["encoder.embed_tokens"] == sums["decoder.layers.1"] == 0 != sums["decoder.layers.2"]
    code = (
        "import sys; from fairseq.checkpoint_utils import load_model_ensemble_and_task as load\n"
        "(model,), _, task = load([sys.argv[1]])\n"
        "print(type(model).__name__, type(task).__name__, 'fairseq_ext' in sys.modules)"
    )
    loaded = spawn(sys.executable, "-c", code, last, cwd=tmp_path)
    assert loaded.stdout.endswith("TransformerModel TranslationTask False\n"), loaded.stderr


def test_what_needs_our_tasks_is_refused_with_all_other_mistakes(places, tmp_path):
    with pytest.raises(UserError) as refusal:
        run(places, "translation", tmp_path, "--muir --lca --lca-by-pair --lca-rule best")
    for part in ("--muir needs one of our", "--lca-by-pair needs", "--lca-rule is one of gauss"):
        assert part in str(refusal.value)
