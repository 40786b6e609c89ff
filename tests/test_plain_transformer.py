"""The Transformer of ``nn``, used without fairseq's interfaces."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.backends import cuda
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

from fairseq_ext import UserError
from fairseq_ext.nn import attention, compiled
from fairseq_ext.nn.beam_cache import Moves
from fairseq_ext.nn.cache import DecodingCache
from fairseq_ext.nn.config import OutputConfig, StackConfig, TransformerConfig
from fairseq_ext.nn.feed_forward import ACTIVATIONS, FEED_FORWARDS, FeedForward
from fairseq_ext.nn.loading import share_weights
from fairseq_ext.nn.positions import POSITIONS, Positions
from fairseq_ext.nn.transformer import Transformer
from tests import toy
from tests.commands import SEED

INPUTS = toy.batch()["net_input"]
SOURCE, TARGET = INPUTS["src_tokens"], INPUTS["prev_output_tokens"]


def plain(**changes):
    torch.manual_seed(SEED)
    sizes = StackConfig(words=24, layers=2, width=16, heads=2, head_width=8, ffn_width=32)
    encoder = replace(sizes, **changes)
    decoder = replace(encoder, memory_width=16, output=OutputConfig(width=16, scale=0.5))
    return Transformer(TransformerConfig(encoder=encoder, decoder=decoder)).eval()


@pytest.mark.parametrize(
    ("task", "flags"),
    [
        ("ext_translation", {}),
        ("ext_translation", {"residual": "fixup", "share_all_embeddings": True}),
        ("ext_language_modeling", {"residual": "dlcl"}),
        ("ext_masked_lm", {"masked_lm_head": True, "output_bias": True}),
    ],
)
def test_a_models_config_alone_builds_the_same_model(task, flags):
    pairs = "en-de" if task == "ext_translation" else "en-en"
    model = toy.build("deep_transformer", pairs, task, noise=0, **flags).model
    torch.manual_seed(SEED)
    ours = Transformer(model.config).eval()
    assert_close(ours.state_dict(), model.state_dict(), rtol=0, atol=0)
    if task == "ext_translation":
        assert_close(ours(SOURCE, TARGET), model(SOURCE, None, TARGET)[0])
    else:
        side = "source" if task == "ext_masked_lm" else "target"
        assert_close(ours(**{side: TARGET}), model(TARGET)[0])


class Distances(Positions):
    def bias_attention(self, bias, queries, keys):
        apart = torch.tensor(queries)[:, None] - torch.tensor(keys)
        return bias - apart.abs() * torch.tensor([0.3, 1.0])[:, None, None]


class Gated(FeedForward):
    def matrices(self, config):
        return super().matrices(config) | {"fc3": torch.nn.Linear(config.width, config.ffn_width)}

    def __call__(self, layer, x):
        return layer.fc2(layer.activation(layer.fc1(x)) * layer.fc3(x))


@torch.no_grad()
def test_new_parts_decode_step_by_step_as_in_one_pass(monkeypatch):
    monkeypatch.setitem(POSITIONS, "distances", Distances)
    monkeypatch.setitem(FEED_FORWARDS, "gated", Gated())
    parts = {"feed_forward": "gated", "head_width": 5, "has_biases": False, "attention_scale": 1.0}
    model = plain(positions="distances", **parts)
    assert model.decoder.layers[0].self_attn.q_proj.weight.shape == (10, 16)
    decoder, source = model.decoder, model.encoder.encode(SOURCE)
    tokens = torch.randint(4, 24, (10, 4))  # two hypotheses of each sentence
    tokens[:, 0] = 2
    owners = torch.arange(5).repeat_interleave(2)
    whole = decoder.decode(tokens, source, owners=owners).features
    assert_close(decoder.decode(tokens, source, owners=owners, align_at=-1).features, whole)
    blind = plain(positions="none", **parts).decoder
    assert not torch.allclose(blind.decode(tokens, source, owners=owners).features, whole)

    beams, cache = decoder.start(source), DecodingCache()
    for step in range(4):
        so_far = tokens[:, : step + 1]
        last = decoder.decode(so_far, source, owners=owners, cache=cache).features[:, 0]
        assert_close(last, whole[:, step])
        running = slice(None, None, 1 if step else 2)  # a search starts with one hypothesis
        assert_close(decoder.step(so_far[running], beams), whole[running, step])
        parents = torch.tensor([[0, min(step, 1)]] * 5)
        beams.advance(Moves(torch.arange(5), parents, torch.arange(0), np.arange(5)))


@pytest.mark.parametrize("name", sorted(set(ACTIVATIONS) - {"swish", "gelu_fast"}))
def test_activations_are_fairseqs_bit_for_bit(name):
    from fairseq.utils import get_activation_fn

    x, results = torch.randn(500).requires_grad_(), []
    for activation in (ACTIVATIONS[name], get_activation_fn(name)):
        results.append((y := activation(x), torch.autograd.grad(y.sum(), x)))
    assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("width", [16, 17])
def test_sinusoids_are_fairseqs_also_beyond_their_first_table(width):
    from fairseq.modules import SinusoidalPositionalEmbedding

    config = replace(plain().encoder.config, width=width, max_positions=3)
    ours = POSITIONS["sinusoids"](config)(torch.zeros(*SOURCE.shape, width), SOURCE)
    assert torch.equal(ours, SinusoidalPositionalEmbedding(width, 1, 5)(SOURCE))


@pytest.mark.parametrize("positions", ["sinusoids", "marian"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@torch.no_grad()
def test_sinusoids_follow_the_weights_type_and_lose_nothing_on_the_way(positions, dtype):
    model = plain(positions=positions)
    weights, expected = model.state_dict(), model(SOURCE, TARGET)
    share_weights(model, {name: each.to(dtype) for name, each in weights.items()})
    assert_close(model(SOURCE, TARGET), expected.to(dtype), rtol=0, atol=0.05)
    share_weights(model, weights)
    assert torch.equal(model(SOURCE, TARGET), expected)


@pytest.fixture
def back_ends(monkeypatch):
    """Collects whether cuDNN's and the memory-efficient back end were on, at each attention."""
    seen, attend = [], attention.scaled_dot_product_attention

    def watched(*args, **options):
        seen.append((cuda.cudnn_sdp_enabled(), cuda.mem_efficient_sdp_enabled()))
        with sdpa_kernel(SDPBackend.MATH):
            return attend(*args, **options)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", watched)
    monkeypatch.setattr(attention, "_SHORT", 0)  # that path is the CPU's alone
    return seen


@pytest.mark.parametrize(
    ("allowed", "expected"),
    [
        ("CUDNN_ATTENTION EFFICIENT_ATTENTION MATH", (False, True)),
        ("CUDNN_ATTENTION MATH", (False, False)),
        ("MATH", (False, False)),
        ("CUDNN_ATTENTION", (True, False)),
    ],
)
def test_cudnn_is_excluded_unless_nothing_else_is_allowed(back_ends, allowed, expected):
    model = plain(recomputes_activations=True).train()
    with sdpa_kernel([getattr(SDPBackend, name) for name in allowed.split()]):
        model(SOURCE, TARGET).sum().backward()
        assert cuda.cudnn_sdp_enabled() == ("CUDNN" in allowed)
    assert back_ends == [expected] * 12  # six attentions, each of which backward runs again


def test_cudnn_is_excluded_while_a_layer_compiles(monkeypatch):
    seen = []

    def back_end(graph, inputs):
        seen.append(cuda.cudnn_sdp_enabled())
        return graph

    run = torch.compile(compiled._run, dynamic=True, fullgraph=True, backend=back_end)
    monkeypatch.setattr(compiled, "_compiled", lambda: run)
    encoder = plain().encoder.train()
    encoder.compiles_layers = True
    encoder.encode(SOURCE)
    assert seen == [False] and cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(
    "owners", [None, ["MultiheadAttention"], ["TransformerEncoder", "TransformerDecoderLayerBase"]]
)
def test_retained_dropout_is_where_the_stock_model_has_it(owners):
    retained = []
    for arch in ("transformer", "deep_transformer"):
        model = toy.build(arch).model
        model.make_generation_fast_(retain_dropout=True, retain_dropout_modules=owners)
        retained.append(
            sorted(
                name.removesuffix("_module")
                for name, each in model.named_modules()
                if getattr(each, "apply_during_inference", False)
            )
        )
    assert retained[0] == retained[1] != []


def test_a_checkpoint_of_an_old_fairseq_loads():
    stock, ours = (
        toy.build(arch, encoder_normalize_before=True, decoder_normalize_before=True).model
        for arch in ("transformer", "deep_transformer")
    )
    old, joined = stock.state_dict(), "decoder.layers.1.self_attn"
    old["decoder.embed_out"] = old.pop("decoder.output_projection.weight")
    old["encoder.embed_positions.weights"] = torch.zeros(3, 16)
    for kind in ("weight", "bias"):
        parts = [old.pop(f"{joined}.{each}_proj.{kind}") for each in "qkv"]
        old[f"{joined}.in_proj_{kind}"] = torch.cat(parts)
    ours.load_state_dict(old)
    assert_close(ours(SOURCE, None, TARGET)[0], stock(**toy.without_pairs(INPUTS))[0])


@torch.no_grad()
def test_the_logits_of_an_adaptive_softmax_are_its_log_probabilities():
    model = toy.build("deep_transformer", adaptive_softmax_cutoff="10").model
    output = model(SOURCE, None, TARGET)
    assert_close(
        model.decoder.logits(output[0][:, 0]), model.get_normalized_probs(output, True)[:, 0]
    )


def test_one_table_for_two_widths_is_refused():
    with pytest.raises(UserError, match="--share-all-embeddings needs equal"):
        toy.build(share_all_embeddings=True, decoder_embed_dim=24)
