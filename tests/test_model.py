import pytest
import torch
from torch.testing import assert_close

from fairseq_ext import UserError
from fairseq_ext.nn.dropout import Dropout
from fairseq_ext.nn.gating import gates_of
from tests import toy
from tests.commands import SEED

BOTH = {"encoder_latent_layer": True}
MASKS = {"encoder": [[1, 0, 0], [1, 1, 0]], "decoder": [[1, 0, 0, 1], [0, 1, 0, 1]]}
PRE_NORM = {"encoder_normalize_before": True, "decoder_normalize_before": True}
POST_NORM = {"encoder_normalize_before": False, "decoder_normalize_before": False}


def committed(**flags):
    model = toy.build(**BOTH, **flags).model
    toy.commit(model, **MASKS)
    return model


@pytest.mark.parametrize(
    "flags",
    [
        PRE_NORM,
        POST_NORM,
        PRE_NORM | {"share_all_embeddings": True, "activation_fn": "gelu"},
        PRE_NORM | {"encoder_learned_pos": True, "decoder_learned_pos": True},
        POST_NORM | {"layernorm_embedding": True, "no_scale_embedding": True},
        PRE_NORM | {"decoder_embed_dim": 24, "decoder_output_dim": 8, "no_cross_attention": True},
        PRE_NORM | {"decoder_embed_dim": 24, "no_token_positional_embeddings": True},
    ],
)
def test_with_every_method_off_it_is_the_stock_transformer(flags):
    stock, ours = (toy.build(arch, **flags).model for arch in ("transformer", "deep_transformer"))
    ours.load_state_dict(stock.state_dict())
    inputs = toy.without_pairs(toy.batch()["net_input"])
    expected, extra = stock(**inputs)
    assert_close(ours(**inputs)[0], expected)
    if "no_cross_attention" not in flags:
        assert_close(ours(**inputs, alignment_layer=3)[1]["attn"][0], extra["attn"][0])


@pytest.mark.parametrize("flags", [{}, {"post_norm": True}])
def test_every_parameter_gets_a_gradient(flags):
    model = toy.build(**BOTH, soft_select=True, **flags).model.train()
    model(**toy.batch()["net_input"])[0].square().sum().backward()
    assert [name for name, p in model.named_parameters() if p.grad is None] == []


@pytest.mark.parametrize(
    "model",
    [
        committed,
        lambda: committed(post_norm=True, decoder_learned_pos=True),
        lambda: toy.build(soft_select=True).model,
        lambda: toy.build("deep_transformer").model,
    ],
)
@pytest.mark.parametrize("orders", [[], [[0, 0, 3, 3], [1, 0, 3, 3], [2, 3]], [[4, 1, 1], [2, 0]]])
@torch.no_grad()
def test_step_by_step_equals_one_pass_as_a_beam_reorders(model, orders):
    model, inputs = model(), toy.batch()["net_input"]
    tokens = inputs["prev_output_tokens"].masked_fill(inputs["prev_output_tokens"] == 1, 5)
    expected = model(**inputs | {"prev_output_tokens": tokens})[0]
    encoded, state = model.encoder(inputs["src_tokens"], pairs=inputs["pairs"]), {}
    for step in range(tokens.size(1)):
        if 0 < step <= len(orders):
            order = torch.tensor(orders[step - 1])
            encoded = model.encoder.reorder_encoder_out(encoded, order)
            model.decoder.reorder_incremental_state_scripting(state, order)
            tokens, expected = tokens[order], expected[order]
        logits = model.decoder(tokens[:, : step + 1], encoded, state)[0]
        assert_close(logits[:, 0], expected[:, step])
    assert_close(model.decoder(tokens, encoded)[0], expected)


@pytest.mark.parametrize("post_norm", [False, True])
def test_each_sentence_of_a_mixed_batch_gets_its_own_gates(post_norm):
    model, inputs = committed(post_norm=post_norm), toy.batch()["net_input"]
    together = model(**inputs)[0]
    for row, pair in enumerate(inputs["pairs"]):
        source, target = (inputs[key][row] for key in ("src_tokens", "prev_output_tokens"))
        source, target = source[source != 1][None], target[target != 1][None]
        assert_close(model(source, None, target, [pair])[0][0], together[row, : target.size(1)])
    swapped = model(**inputs | {"pairs": ["en-es"] * 5})[0]
    assert not torch.allclose(swapped[0], together[0], atol=1e-3)


@pytest.mark.parametrize("training", [False, True])
def test_a_layer_is_called_only_for_the_sentences_that_keep_it(training):
    model, seen = committed().train(training), {}
    for name, module in model.named_modules():
        if name.endswith("fc1"):
            module.register_forward_hook(lambda _, x, y, name=name: seen.update({name: len(y)}))
    model(**toy.batch()["net_input"])
    assert seen == {
        "encoder.layers.0.fc1": 5,
        "encoder.layers.1.fc1": 3,
        "decoder.layers.0.fc1": 2,
        "decoder.layers.1.fc1": 3,
        "decoder.layers.3.fc1": 5,
    }


@pytest.mark.parametrize("post_norm", [False, True])
def test_skipping_a_layer_equals_multiplying_it_by_zero(post_norm):
    skipping, inputs = committed(post_norm=post_norm), toy.batch()["net_input"]
    multiplying = toy.build(**BOTH, soft_select=True, post_norm=post_norm).model
    for stack, gates in gates_of(multiplying).items():
        for name, mask in zip(gates.names, MASKS[stack], strict=True):
            gates.row(name).scaled_logits.data = torch.tensor(mask) * 20.0 - 10
    gradients = []
    for model in (skipping, multiplying):
        logits = model(**inputs)[0]
        logits.square().mean().backward()
        gradients.append((logits, model.encoder.embed_tokens.weight.grad))
    assert_close(*gradients)


@torch.no_grad()
def test_a_loaded_post_norm_model_still_honours_its_gates():
    original, inputs = committed(post_norm=True), toy.batch()["net_input"]
    loaded = toy.build(**BOTH, post_norm=True).model
    state = {name: tensor.clone() for name, tensor in original.state_dict().items()}
    state["encoder.layers.2.fc2.weight"].fill_(torch.nan)  # a closed layer
    loaded.load_state_dict(state)
    assert_close(loaded.eval()(**inputs)[0], original(**inputs)[0])


def test_inference_draws_no_random_number_even_before_the_commit():
    model, before = toy.build(**BOTH, target_layers=2).model, torch.get_rng_state()
    model(**toy.batch()["net_input"])
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("gates_by", "rows"),
    [
        ("pair", ["de-en", "en-de", "en-es"]),
        ("source", ["de-*", "en-*"]),
        ("target", ["*-de", "*-en", "*-es"]),
    ],
)
def test_rows_are_stored_by_name(gates_by, rows):
    model = toy.build(pairs="en-es,de-en,en-de", gates_by=gates_by).model
    stored = [key.split(".")[3] for key in model.state_dict() if key.endswith("scaled_logits")]
    assert stored == rows


def test_the_gates_take_their_start_and_temperature_from_the_flags():
    model = toy.build(noise=0, soft_select=True, gate_init=1.0, sampling_tau=2.0).model
    assert_close(model.decoder.gates.inference_values(), torch.full((2, 4), 0.5).sigmoid())


def test_a_model_of_several_rows_needs_the_pairs():
    with pytest.raises(UserError, match="among en-de, en-es"):
        committed()(**toy.without_pairs(toy.batch()["net_input"]))


def test_checkpointing_activations_changes_no_gradient():
    gradients = []
    for recompute in (False, True):
        model = toy.build(**BOTH, dropout=0.2, checkpoint_activations=recompute).model.train()
        model(**toy.batch()["net_input"])[0].square().sum().backward()
        gradients.append([parameter.grad for parameter in model.parameters()])
    assert_close(*gradients)


def test_layerdrop_skips_layers_in_training_only():
    model, calls = toy.build("deep_transformer", decoder_layerdrop=0.25).model, []
    for layer in model.decoder.layers:
        layer.register_forward_hook(lambda *_: calls.append(1))
    inputs = toy.batch()["net_input"]
    model(**inputs)
    assert len(calls) == 4
    for _ in range(100):
        model.train()(**inputs)
    assert 270 < len(calls) - 4 < 330


def test_dropout_drops_its_share_keeps_the_mean_and_follows_the_seed():
    dropout, ones = Dropout(0.3), torch.ones(333, 1001)
    torch.manual_seed(SEED)
    first, second = dropout(ones), dropout(ones)
    assert (first == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.005)
    assert not torch.equal(first, second)
    torch.manual_seed(SEED)
    assert torch.equal(dropout(ones), first)
    assert dropout.eval()(ones) is ones
