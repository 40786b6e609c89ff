"""The tests' shortcut through Hydra gives what Hydra gives."""

from fairseq import options
from fairseq.dataclass import utils
from hydra.experimental import compose

from tests.commands import GATED, OPTIMISER, words
from tests.composing import compose_once


def configuration(flags):
    parsed = options.parse_args_and_arch(options.get_training_parser(), words("data", flags))
    return utils.convert_namespace_to_omegaconf(parsed)


def test_no_run_inherits_a_value_from_the_one_before(monkeypatch):
    compose_once()
    for flags in (
        f"{GATED} {OPTIMISER} --update-freq 2,3 --save-dir 'a b=c.d' --bpe sentencepiece",
        f"{GATED} --optimizer adam --bpe sentencepiece",
        "--arch transformer --optimizer sgd --lr 1,2 --fp16",
        "--arch transformer --optimizer sgd",
    ):
        ours = configuration(flags)
        with monkeypatch.context() as stock:
            stock.setattr(utils, "compose", compose)
            assert repr(ours) == repr(configuration(flags))
        ours.optimization.lr.append(7)
