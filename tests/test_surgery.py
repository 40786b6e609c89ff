"""Whatever is cut out of a model, the rest computes what the whole does with that part masked."""

from copy import deepcopy
from dataclasses import replace

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from fairseq_ext.methods.depth.gates import Gates
from fairseq_ext.methods.depth.schedule import Schedule
from fairseq_ext.nn.config import OutputConfig, StackConfig, TransformerConfig
from fairseq_ext.nn.transformer import Transformer
from fairseq_ext.surgery.layers import for_pair, with_layers
from fairseq_ext.surgery.ranking import rank_greedily
from fairseq_ext.surgery.units import keep_units, resize, sizes_of
from fairseq_ext.surgery.words import keep_words
from fairseq_ext.text.languages import Pair
from tests import toy

WORDS, LAYERS, WIDTH, HEADS, UNITS = 24, 3, 8, 3, 6
BATCH = toy.batch()
SOURCE, TARGET, PAIRS = map(BATCH["net_input"].get, ("src_tokens", "prev_output_tokens", "pairs"))
STACKS = ("encoder", "decoder")
KINDS = [
    {},
    {"normalize_before": False, "final_norm": None},
    {"residual": "fixup", "feed_forward": "shifted"},
    {"positions": "relative", "feed_forward": "glu", "has_biases": False},
]


@st.composite
def models(draw, kinds=KINDS):
    """Every parameter is random, and so no part that goes is idle."""
    torch.manual_seed(draw(st.integers(0, 99)))
    sizes = {"width": WIDTH, "heads": HEADS, "head_width": 4, "ffn_width": UNITS}
    encoder = StackConfig(words=WORDS, layers=LAYERS, **sizes, **draw(st.sampled_from(kinds)))
    is_tied, has_bias, shuns_padding, is_shared = (draw(st.booleans()) for _ in range(4))
    output = OutputConfig(
        width=WIDTH, is_tied=is_tied, has_bias=has_bias, shuns_padding=shuns_padding
    )
    decoder = replace(encoder, memory_width=WIDTH, output=output)
    config = TransformerConfig(encoder=encoder, decoder=decoder, shares_embeddings=is_shared)
    model = Transformer(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.add_(0.2 * torch.randn_like(parameter))
    return model


def some_of(count, least=0):
    return st.sets(st.integers(least, count - 1), min_size=1).map(sorted)


def add_gates(model, **options):
    for stack in model.stacks().values():
        stack.gates = Gates(PAIRS, LAYERS, Schedule(), **options).eval()
        for layer in stack.layers:
            layer.is_gated_whole = not (layer.normalize_before or options)


def assert_same(actual, expected):
    assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@given(models(), st.fixed_dictionaries({name: some_of(LAYERS) for name in STACKS}))
def test_cut_layers_equal_closed_ones_and_leave_the_model_as_it_was(model, kept):
    whole = model(SOURCE, TARGET)
    cut = with_layers(model, kept)
    assert {name: len(stack.layers) for name, stack in cut.stacks().items()} == {
        name: len(indices) for name, indices in kept.items()
    }
    assert torch.equal(model(SOURCE, TARGET), whole)
    add_gates(model)
    for name, stack in model.stacks().items():
        stack.gates.commit(torch.tensor([[index in kept[name] for index in range(LAYERS)]] * 2))
    assert_same(cut(SOURCE, TARGET), model(SOURCE, TARGET, PAIRS))


@given(models([kind for kind in KINDS if "normalize_before" not in kind]), st.data())
def test_a_pairs_own_model_equals_its_soft_gates(model, data):
    add_gates(model, soft_select=True, lr_scale=1.0)
    logits = st.lists(st.sampled_from([-1e4, -1.0, 0.5, 1e4]), min_size=LAYERS, max_size=LAYERS)
    for stack in model.stacks().values():
        for row in stack.gates.parameters():
            row.data = torch.tensor(data.draw(logits.filter(lambda each: max(each) > -1e4)))
    for pair in ("en-de", "en-es"):
        expected = model(SOURCE, TARGET, [pair] * len(SOURCE))
        assert_same(for_pair(model, Pair.parse(pair))(SOURCE, TARGET), expected)
        assert torch.equal(model(SOURCE, TARGET, [pair] * len(SOURCE)), expected)


def blocks(names, units):
    paths = [f"{stack}.layers.{i}.{name}" for stack, name in names for i in range(LAYERS)]
    return st.dictionaries(st.sampled_from(paths), some_of(units), min_size=1)


@given(
    models(),
    blocks([("encoder", "self_attn"), ("decoder", "self_attn"), ("decoder", "encoder_attn")], HEADS)
    | blocks([("encoder", "ffn"), ("decoder", "ffn")], UNITS),
)
def test_cut_heads_and_units_equal_silenced_ones_and_load_again(model, kept):
    masked, loaded = deepcopy(model), deepcopy(model)
    for name, units in kept.items():
        is_ffn = name.endswith("ffn")
        output = masked.get_submodule(name[:-3] + "fc2" if is_ffn else f"{name}.out_proj")
        by_unit = output.weight.view(WIDTH, UNITS if is_ffn else HEADS, -1)
        by_unit[:, [unit for unit in range(by_unit.size(1)) if unit not in units]] = 0
    keep_units(model, {name: torch.tensor(units) for name, units in kept.items()})
    assert_same(model(SOURCE, TARGET), masked(SOURCE, TARGET))
    resize(loaded, sizes_of(model))
    loaded.load_state_dict(model.state_dict())
    assert_same(loaded(SOURCE, TARGET), masked(SOURCE, TARGET))


@given(models(), some_of(WORDS, least=4), some_of(WORDS, least=4))
def test_the_words_that_stay_keep_their_logits(model, source_words, target_words):
    target_words = source_words if model.config.shares_embeddings else target_words
    kept = {"encoder": [*range(4), *source_words], "decoder": [*range(4), *target_words]}
    source_rows, target_rows = (torch.tensor(kept[name]) for name in STACKS)
    source, target = SOURCE % len(source_rows), TARGET % len(target_rows)
    expected = model(source_rows[source], target_rows[target])[..., target_rows]
    keep_words(model, kept)
    assert_same(model(source, target), expected)


@given(models(), st.sampled_from(STACKS))
def test_each_step_of_a_ranking_removes_the_least_missed_layer(model, name):
    def loss(kept):
        logits = with_layers(model, {name: sorted(kept)})(SOURCE, TARGET)
        return torch.nn.functional.cross_entropy(logits.mT, BATCH["target"], ignore_index=1)

    ranking = rank_greedily(model, name, [BATCH], least=1)
    assert sorted(ranking) == list(range(LAYERS))
    for depth in range(2, LAYERS + 1):
        kept = set(ranking[:depth])
        assert_same(loss(ranking[: depth - 1]), min(loss(kept - {layer}) for layer in kept))
