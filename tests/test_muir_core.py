"""MUiR in plain torch."""

import copy
import io
import statistics

import pytest
import torch
from torch import nn

from benchmarks import muir_synthetic
from fairseq_ext.domains import DOMAINS
from fairseq_ext.methods.muir import Plan, Sharing, reparameterise
from fairseq_ext.methods.muir.blocks import assemble, cut
from fairseq_ext.methods.muir.search import AlignmentSearch
from fairseq_ext.methods.muir.settings import MODES
from tests.commands import SEED, documented


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.plane, self.line = nn.Conv2d(16, 32, (2, 3)), nn.Conv1d(32, 32, 2)
        self.lstm, self.cell = nn.LSTM(32, 16, bidirectional=True), nn.LSTMCell(32, 32)
        self.attention = nn.MultiheadAttention(32, 2)
        self.dense, self.odd, self.output = nn.Linear(32, 32), nn.Linear(32, 20), nn.Linear(32, 8)

    def forward(self, x):
        x = self.lstm(self.line(self.plane(x).flatten(2)).permute(2, 0, 1))[0]
        x = self.dense(self.cell(self.attention(x, x, x)[0][-1])[0])
        return self.output(x) + self.odd(x)[:, :8]


INPUT = torch.randn(3, 16, 3, 4, generator=torch.Generator().manual_seed(0))


def build(plan=None, **sharing):
    torch.manual_seed(SEED)
    models = nn.ModuleDict({"a": Everything(), "b": Everything()})
    outputs = [model.output for model in models.values()]
    plan = plan or Plan(generation=2, fresh=0.05)
    models["pool"] = reparameterise(dict(models), Sharing((8, 8), **sharing), plan, outputs)
    return models, torch.optim.Adam(models.parameters(), 0.003)


def fit(models, optimizer, updates):
    for _ in range(updates):
        optimizer.zero_grad()
        ((models.a(INPUT) - 1).square().mean() + models.b(INPUT).square().mean()).backward()
        optimizer.step()
        models.pool.step(optimizer)


def test_blocks_are_tiles_of_each_kernel_position():
    weight = torch.randn(4, 6, 2, 5)
    blocks = cut(weight, (2, 3))
    assert torch.equal(blocks[4 + 1].view(2, 3), weight[:2, 3:, 0, 1])
    assert torch.equal(assemble(blocks, weight.shape, (2, 3)), weight)


@pytest.mark.parametrize(("domain", "blocks"), [("image", 361), ("text", 4096), ("dna", 6400)])
def test_the_papers_networks_have_its_numbers_of_blocks(domain, blocks):
    network = DOMAINS[domain].network(16)
    assert sum(reparameterise(network, exclude=[network.output]).sizes) == blocks


@pytest.mark.parametrize("lr_scale", [1, 4])
def test_each_generated_layer_starts_with_its_plain_twins_variance(lr_scale):
    torch.manual_seed(SEED)
    twin = Everything().state_dict()
    models, _ = build(lr_scale=lr_scale)
    assert models.pool.plain == [f"{m}.{n}.weight" for m in "ab" for n in ("odd", "output")]
    sites = [site for site in models.pool.sites if site.model == "a"]
    assert len(sites) == 11
    for site in sites:
        generated = getattr(site.module, site.attribute)
        assert generated.var().item() == pytest.approx(twin[site.name[2:]].var().item(), rel=0.15)


@pytest.mark.parametrize("mode", MODES)
def test_expanded_and_compact_models_give_the_generated_output(mode):
    models, optimizer = build(mode=mode, lr_scale=2)
    start = models.a(INPUT)
    fit(models, optimizer, 41)
    expected = models.eval().a(INPUT)
    assert (expected - 1).square().mean() < (start - 1).square().mean() / 2
    pool, (twin, _) = models.pool, build(mode=mode, lr_scale=2)
    assert pool.modules_in_use() <= sum(pool.sizes) * 0.6
    compact = pool.compact_state("pool.")
    stored = sum(tensor.numel() for tensor in compact.values())
    assert stored == pytest.approx(pool.parameters_in_use(), rel=0.06)
    plain = {k: t for k, t in models.state_dict().items() if not k.startswith("pool.")}
    twin.load_state_dict(plain | compact)
    torch.testing.assert_close(twin.eval().a(INPUT), expected)
    pool.expand()
    ordinary = Everything()
    ordinary.load_state_dict(models.a.state_dict())
    torch.testing.assert_close((ordinary(INPUT), models.a(INPUT)), (expected, expected))
    assert isinstance(models.a.dense.weight, nn.Parameter)


def test_the_modes_start_as_described():
    classical, hierarchical, adapters = (
        build(mode=m)[0] for m in ("classical", "hierarchical", "adapters")
    )
    assert torch.equal(classical.a.dense.weight, classical.b.dense.weight)
    assert classical.pool.parameters_in_use() == sum(classical.pool.sizes) // 2 * 64
    assert hierarchical.pool.users().max() == 2
    fit(adapters, torch.optim.Adam(adapters.parameters()), 1)
    assert not torch.equal(adapters.a.dense.weight, adapters.b.dense.weight)


def test_a_run_resumed_in_mid_generation_equals_an_uninterrupted_one():
    plan = Plan(generation=4, fresh=0.05)
    whole, stopped, resumed = (build(plan, challengers=2) for _ in range(3))
    fit(*whole, 14)
    fit(*stopped, 7)
    assert stopped[0].pool.search.age == 2
    for source, target in zip(stopped, resumed, strict=True):
        torch.save(source.state_dict(), file := io.BytesIO())
        target.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    fit(*resumed, 7)
    torch.testing.assert_close(resumed[0].state_dict(), whole[0].state_dict(), rtol=0, atol=0)


def test_the_search_learns_from_every_batch_of_an_update():
    moments = []
    for batches in ([INPUT], INPUT.split(1)):
        models, optimizer = build(Plan(generation=9))
        models.pool.step(optimizer)  # starts a generation
        for batch in batches:
            models.a(batch).square().sum().backward()
        models.pool.step(optimizer)
        moments.append(models.pool.search.moments[0])
    assert moments[0].abs().max() > 1e-3
    torch.testing.assert_close(*moments)


def test_a_commit_adds_up_repeats_and_gives_ties_to_the_incumbent():
    search = AlignmentSearch(torch.arange(3), 9, 2, Plan())
    search.candidates[:, 1:] = torch.tensor([[5, 6], [7, 7], [5, 8]])
    search.logits[1:] = torch.tensor([[0.5, 0, 0], [0, 0, 0.1]])
    assert search.alignment().tolist() == [0, 7, 8]


def test_the_search_keeps_to_its_warmup_and_its_stop():
    search = AlignmentSearch(torch.arange(4), 4, 1, Plan(warmup=2, generation=3, stop=6))
    under_way = []
    for _ in range(7):
        search.advance()
        under_way.append(search.under_way)
    assert under_way == [False, True, True, True, True, False, False]
    assert search.generation == 2


def test_a_generation_follows_its_plan():
    plan = Plan(fraction=0.25, challenger_mass=0.2, selection="random")
    search = AlignmentSearch(torch.arange(4000) // 3000 * torch.arange(4000), 4000, 2, plan)
    state = torch.get_rng_state()
    search.propose()
    assert torch.equal(state, torch.get_rng_state())
    locations, modules, weights = search.mixture()
    assert (search.picked.sum(), len(locations)) == (1000, 4000 + 2000)
    assert sorted({round(weight, 4) for weight in weights.tolist()}) == [0.1, 0.8, 1]
    popular = (modules[weights < 0.5] == 0).float().mean()
    assert popular == pytest.approx(0.75, abs=0.05)
    assert search.lots[search.picked].bincount().min() > 280


def test_a_fresh_module_is_a_free_slot_with_no_history():
    models, optimizer = build(Plan(warmup=3, fresh=1), mode="hierarchical")
    pool, in_use = models.pool, models.pool.users() > 0
    fit(models, optimizer, 2)
    optimizer.state[pool.scaled_modules]["exp_avg"].fill_(1)
    before = pool.scaled_modules.detach().clone()
    slots, _ = pool.step(optimizer)
    assert len(slots) and not in_use[slots].any()
    assert (pool.scaled_modules != before).flatten(1).any(1).nonzero()[
        :, 0
    ].tolist() == slots.tolist()
    assert pool.scaled_modules[slots].var().item() == pytest.approx(1 / 4, rel=0.05)
    assert not optimizer.state[pool.scaled_modules]["exp_avg"][slots].any()


def test_weights_are_generated_once_for_all_of_inference_and_never_stale(monkeypatch):
    models, optimizer = build()
    fit(models, optimizer, 3)
    pool, calls = models.eval().pool, []
    generate = pool.generate
    monkeypatch.setattr(pool, "generate", lambda *a, **k: calls.append(1) or generate(*a, **k))
    with torch.no_grad():
        first = models.a(INPUT)
        models.b(INPUT)
        assert len(calls) == 1
        pool.contexts.mul_(2)
        assert not torch.allclose(models.a(INPUT), first)
    monkeypatch.undo()
    assert copy.deepcopy(models).half().pool.search.logits.dtype == torch.float32


def test_the_search_finds_related_tasks_where_chance_does_not():
    """The benchmark's search, in more generations of fewer and larger steps."""

    def share_of_single_tasks_error(method, seed):
        alone = muir_synthetic.error("single tasks", seed, generations=10, steps=30, rate=0.03)
        return muir_synthetic.error(method, seed, generations=160, steps=15, rate=0.015) / alone

    found = [share_of_single_tasks_error("MUiR", 3 * SEED + index) for index in range(3)]
    assert statistics.median(found) < 1 / 4
    assert max(found) < 1 / 2 < share_of_single_tasks_error("random selection", 3 * SEED)


def test_the_example_in_the_docs_shares_modules_and_ends_with_plain_weights():
    names = {}
    exec(documented("muir.md", "reparameterise("), names)
    assert names["modules_in_use"] < 16
    assert type(names["first"][0].weight) is nn.Parameter
