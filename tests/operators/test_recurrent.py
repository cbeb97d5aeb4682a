"""RNN, GRU, LSTM and the sequence models with a fixed state."""

import numpy as np
import pytest

from tests.harness import Refused, assert_same, one_node, onnx_reference
from tests.operators.test_products import normal

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer_inputs(random, op, steps, batch=3, directions=1, features=5, hidden=23):
    rows, lstm = GATES[op] * hidden, op == "LSTM"
    weights = [normal(random, directions, *shape) / 4 for shape in ((rows, features), (rows, hidden), (2 * rows,))]
    lengths = np.linspace(steps, 0, batch).astype(np.int32)
    states = [normal(random, directions, batch, hidden) for _ in range(1 + lstm)]
    return [normal(random, steps, batch, features), *weights, lengths, *states] + lstm * [
        normal(random, directions, 3 * hidden)
    ]


@pytest.mark.parametrize(
    ("op", "steps", "attributes"),
    [
        ("RNN", 11, {"direction": "reverse", "clip": 0.7}),
        ("RNN", 2, {"direction": "bidirectional", "activations": ["Softsign", "Relu"]}),
        ("GRU", 11, {"direction": "bidirectional"}),
        ("GRU", 11, {"linear_before_reset": 1, "clip": 0.9}),
        ("LSTM", 11, {"direction": "bidirectional", "clip": 0.8}),
        ("LSTM", 1, {"input_forget": 1}),
        (
            "LSTM",
            11,
            {
                "direction": "bidirectional",
                "activations": ["HardSigmoid", "Tanh", "LeakyRelu", "Sigmoid", "ScaledTanh", "Elu"],
                "activation_alpha": [0.3, 0.1, 0.9, 0.7],
                "activation_beta": [0.4, 1.3],
            },
        ),
    ],
)
def test_layers(server, random, op, steps, attributes):
    inputs = layer_inputs(random, op, steps, directions=1 + (attributes.get("direction") == "bidirectional"))
    server.op_agrees(op, *inputs, outputs=2 + (op == "LSTM"), hidden_size=23, atol=1e-5, **attributes)


def test_batch_first_layout(either_server, random):
    x, *parameters, hidden, memory, peepholes = layer_inputs(random, "LSTM", 11, directions=2)
    call = {"outputs": 3, "direction": "bidirectional"}
    y, *last = either_server.op("LSTM", x, *parameters, hidden, memory, peepholes, **call)
    x, hidden, memory, *last = (tensor.swapaxes(0, 1) for tensor in (x, hidden, memory, *last))
    got = either_server.op("LSTM", x, *parameters, hidden, memory, peepholes, layout=1, **call)
    assert_same(got, [y.transpose(2, 0, 1, 3), *last])


def test_lengths_share_their_shaders(server, random):
    def run(steps):
        model, feeds = one_node("GRU", layer_inputs(random, "GRU", steps, batch=1)[:3], outputs=2, hidden_size=23)
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "steps"
        server.agrees(model, feeds, atol=1e-5)
        return server.metric('cache_misses_total{cache="pipeline"}')

    warm = [run(steps) for steps in (101, 103, 105, 107)][-1]
    assert run(109) == run(211) == warm > 0


def test_no_steps(server, random):
    y, last = server.op("RNN", *layer_inputs(random, "RNN", 0), outputs=2)
    assert y.shape == (0, 1, 3, 23)
    assert_same(last, np.zeros((1, 3, 23), np.float32))


@pytest.mark.parametrize(
    ("attributes", "extra_length", "cause"),
    [
        ({}, 1, "sequence_lens must be from 0 to 7"),
        ({"hidden_size": 4}, 0, "W has shape"),
        ({"activations": ["Swirl"]}, 0, "'Swirl' is not one of"),
        ({"direction": "sideways"}, 0, "direction"),
    ],
)
def test_layers_refuse(server, random, attributes, extra_length, cause):
    *inputs, lengths, _ = layer_inputs(random, "RNN", 7)
    with pytest.raises(Refused, match=f"422 .*{cause}"):
        server.op("RNN", *inputs, lengths + extra_length, **attributes)


@pytest.mark.parametrize(
    ("steps", "queries", "values", "decays", "betas", "rule"),
    [(13, 4, 2, 14, 2, "gated_delta"), (1, 2, 6, 6, 0, "gated"), (13, 2, 6, 0, 1, "delta"), (0, 2, 2, 0, 0, "linear")],
)
def test_linear_attention(server, random, steps, queries, values, decays, betas, rule):
    query, key, value = (normal(random, 3, steps, width) / 3 for width in (queries * 7, 2 * 7, values * 5))
    decay, beta = (random.random((3, steps, width), np.float32) if width else None for width in (decays, betas))
    inputs = query, key, value, normal(random, 3, values, 7, 5), None if decay is None else -decay, beta
    heads = {"q_num_heads": queries, "kv_num_heads": 2, "v_num_heads": values * (values > 2)}
    server.op_agrees("LinearAttention", *inputs, outputs=3, opset=29, oracle=onnx_reference, update_rule=rule, **heads)


@pytest.mark.parametrize("length", [0, 2, 37])
def test_causal_conv_with_state(server, random, length):
    inputs = normal(random, 2, 11, length), normal(random, 11, 1, 4), normal(random, 11), normal(random, 2, 11, 6)
    node = {"outputs": 2, "opset": 29, "dilation": 2, "activation": "silu"}
    server.op_agrees("CausalConvWithState", *inputs, oracle=onnx_reference, **node)
