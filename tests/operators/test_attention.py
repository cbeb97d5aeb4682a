"""Attention and rotary embeddings, ONNX's and ONNX Runtime's, and ONNX Runtime's other fusions."""

import numpy as np
import pytest

from tests.harness import Refused, assert_same, one_node, onnx_reference, onnx_runtime
from tests.operators.test_products import normal

MICROSOFT = {"domain": "com.microsoft", "atol": 1e-5}
ONNX = {"opset": 25, "oracle": onnx_reference, "atol": 1e-5}


def rotary_caches(random, pairs):
    angles = normal(random, 64, pairs)
    return np.cos(angles), np.sin(angles)


def test_attention_with_a_past_and_a_blind_query(either_server, random):
    query, key, value = normal(random, 2, 13, 6 * 11), normal(random, 2, 7, 2 * 11), normal(random, 2, 7, 2 * 5)
    mask = random.random((6, 13, 21)) < 0.7
    mask[:, 3] = False
    inputs = query, key, value, mask, normal(random, 2, 2, 17, 11), normal(random, 2, 2, 17, 5)
    attributes = {"q_num_heads": 6, "kv_num_heads": 2, "is_causal": 1, "softcap": 2.0, "qk_matmul_output_mode": 3}
    either_server.op_agrees("Attention", *inputs, outputs=4, **attributes, **ONNX)


def test_attention_over_a_padded_cache(server, random):
    query, key, value = (normal(random, 3, 2, length, 11) for length in (7, 37, 37))
    inputs = query, key, value, normal(random, 7, 37), None, None, np.int64([37, 4, 19])
    server.op_agrees("Attention", *inputs, left_window_size=5, right_window_size=2, **ONNX)
    with pytest.raises(Refused, match=r"422 .*from 0 to 37"):
        server.op("Attention", *inputs[:-1], np.int64([38, 4, 19]), left_window_size=5, right_window_size=2)


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ([(1, 3, 2, 4), (1, 2, 2, 4), (1, 2, 2, 4)], "cannot share"),
        ([(1, 2, 2, 4), (1, 2, 2, 5), (1, 2, 2, 4)], "key has shape"),
        ([(1, 2, 2, 4), (1, 2, 2, 4), (1, 2, 3, 4)], "value has shape"),
        ([(1, 2, 4)] * 3, "number of heads"),
    ],
)
def test_attention_refuses(server, shapes, cause):
    with pytest.raises(Refused, match=f"422 .*{cause}"):
        server.op("Attention", *(np.ones(shape, np.float32) for shape in shapes))


def test_flex_attention_sees_the_enclosing_graph(server, random):
    model = """<ir_version: 10, opset_import: ["": 26, "ai.onnx.preview": 1]>
    flex (float[2, 4, 7, 5] q, float[2, 2, 11, 5] k, float[7, 11] bias) => (y) {
        y = ai.onnx.preview.FlexAttention (q, k, k) <score_mod = biased (scores) => (sum) { sum = Add(scores, bias) }>
    }"""
    q, k, bias = normal(random, 2, 4, 7, 5), normal(random, 2, 2, 11, 5), normal(random, 7, 11)
    want = onnx_reference(*one_node("Attention", [q, k, k, bias], opset=25))
    assert_same(server.model(model, {"q": q, "k": k, "bias": bias}), want, atol=1e-5)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(server, random, interleaved):
    x, caches, positions = normal(random, 2, 7, 3 * 14), rotary_caches(random, 5), random.integers(0, 64, (2, 7))
    attributes = {"interleaved": interleaved, "num_heads": 3, "rotary_embedding_dim": 10}
    server.op_agrees("RotaryEmbedding", x, *caches, positions, **attributes, **ONNX)
    server.op_agrees("RotaryEmbedding", x, positions, *caches, **attributes, **MICROSOFT)
    with pytest.raises(Refused, match=r"422 .*position is out of range"):
        server.op("RotaryEmbedding", x, *caches, positions + 60, **attributes)


@pytest.mark.parametrize("shape", [(2, 7, 30), (2, 3, 7, 10)])
def test_rotary_embedding_from_an_offset(server, random, shape):
    server.op_agrees("RotaryEmbedding", normal(random, *shape), np.int64([9]), *rotary_caches(random, 5), **MICROSOFT)


@pytest.mark.parametrize(
    "mask",
    [
        np.int32([18, 5]),
        np.int32([18, 9, 2, 4]),
        np.int32(np.arange(18) < [[11], [18]]),
        np.int32(np.arange(2 * 7 * 18).reshape(2, 7, 18) % 3 > 0),
    ],
    ids=["ends", "ends and starts", "keys", "pairs"],
)
def test_projected_attention(server, random, mask):
    x, weights, bias = normal(random, 2, 7, 13), normal(random, 13, 45) / 3, normal(random, 45)
    inputs = x, weights, bias, mask, normal(random, 2, 2, 3, 11, 5)
    server.op_agrees("Attention", *inputs, outputs=2, num_heads=3, unidirectional=1, **MICROSOFT)


def test_projected_attention_with_narrower_values(server, random):
    inputs = normal(random, 2, 7, 13), normal(random, 13, 39) / 3, normal(random, 39), None, None
    attributes = {"num_heads": 3, "qkv_hidden_sizes": [15, 15, 9], "scale": 0.3}
    server.op_agrees("Attention", *inputs, normal(random, 1, 3, 7, 7), **attributes, **MICROSOFT)


def test_multi_head_attention_with_a_past(server, random):
    projections = [normal(random, 2, 7, 15) for _ in range(3)]
    mask, pasts = np.int32(np.arange(18) > [[3], [-1]]), [normal(random, 2, 3, 11, 5) for _ in range(2)]
    inputs = *projections, normal(random, 45), mask, normal(random, 2, 1, 7, 18), *pasts
    server.op_agrees("MultiHeadAttention", *inputs, outputs=3, num_heads=3, unidirectional=1, **MICROSOFT)


def test_multi_head_attention_over_a_cached_encoding(server, random):
    inputs = normal(random, 2, 7, 15), normal(random, 2, 3, 11, 5), normal(random, 2, 3, 11, 5), normal(random, 45)
    server.op_agrees("MultiHeadAttention", *inputs, np.int32([11, 4]), num_heads=3, **MICROSOFT)


def test_multi_head_attention_unpacks(server, random):
    packed = normal(random, 2, 7, 3, 3, 5)
    parts = [packed[:, :, :, part].reshape(2, 7, 15) for part in range(3)]
    (want,) = onnx_runtime(*one_node("MultiHeadAttention", parts, domain="com.microsoft", num_heads=3))
    assert_same(server.op("MultiHeadAttention", packed, num_heads=3), want, atol=1e-5)
    assert_same(server.op("MultiHeadAttention", parts[0], packed[:, :, :, 1:], num_heads=3), want, atol=1e-5)


def test_multi_head_attention_in_a_cache_of_fixed_size(server, random):
    new, pasts = [normal(random, 2, 1, 15) for _ in range(3)], [normal(random, 2, 3, 11, 5) for _ in range(2)]
    short = [*new, None, None, None, *(past[:, :, :4] for past in pasts)]
    y, *presents = onnx_runtime(*one_node("MultiHeadAttention", short, 3, domain="com.microsoft", num_heads=3))
    want = [np.concatenate([present, past[:, :, 5:]], 2) for present, past in zip(presents, pasts, strict=True)]
    got = server.op("MultiHeadAttention", *short[:6], *pasts, np.int32([4]), outputs=3, num_heads=3)
    assert_same(got, [y, *want], atol=1e-5)


def grouped_inputs(random, queries, capacity, ends, packed=False):
    batch = len(ends)
    parts = [normal(random, batch, queries, heads * 16) for heads in (6, 2, 2)]
    pasts = [normal(random, batch, 2, capacity, 16) for _ in range(2)]
    parts = [np.concatenate(parts, 2), None, None] if packed else parts
    return [*parts, *pasts, np.int32(ends) - 1, np.int32(max(ends)), *rotary_caches(random, 8)]


GROUPED = {"outputs": 3, "num_heads": 6, "kv_num_heads": 2, "do_rotary": 1, **MICROSOFT}


@pytest.mark.parametrize(
    ("queries", "capacity", "ends", "packed", "attributes"),
    [
        (13, 0, [13, 13], True, {"local_window_size": 4, "softcap": 1.5}),
        (1, 17, [18, 9], False, {"rotary_interleaved": 1, "smooth_softmax": 1}),
        (5, 31, [16], False, {"scale": 0.4, "local_window_size": 7}),
        (7, 0, [7], False, {"causal": 0}),
    ],
    ids=["prompt", "ragged token", "chunk in a fixed cache", "bidirectional"],
)
def test_group_query_attention(server, random, queries, capacity, ends, packed, attributes):
    inputs = grouped_inputs(random, queries, capacity, ends, packed)
    server.op_agrees("GroupQueryAttention", *inputs, **GROUPED, **attributes)


@pytest.mark.parametrize(("past", "qk_output"), [(11, 2), (0, 1)])
def test_group_query_attention_with_positions_a_bias_and_sinks(either_server, random, past, qk_output):
    extras = random.integers(0, 50, (1, 5)), normal(random, 1, 6, 5, past + 5), normal(random, 6)
    inputs = *grouped_inputs(random, 5, past, [past + 5]), *extras
    either_server.op_agrees("GroupQueryAttention", *inputs, **GROUPED | {"outputs": 4}, qk_output=qk_output)


def test_group_query_attention_with_a_padded_prompt(server, random):
    server.op_agrees("GroupQueryAttention", *grouped_inputs(random, 7, 0, [7, 3]), **GROUPED)


def test_group_query_attention_over_another_layers_cache(server, random):
    query, key, value, *rest = grouped_inputs(random, 3, 7, [7])
    server.op_agrees("GroupQueryAttention", query, key[:, :0], value[:, :0], *rest, **GROUPED)


def test_a_growing_cache_is_traced_once(server, random):
    model = """<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
    decode (float[1, 1, 160] qkv, float[1, 2, past, 16] k, float[1, 2, past, 16] v, int32[1] last, bool[1, all] mask)
    => (y, keys, values) {
        shape = Shape <start = 1> (mask)
        total = Cast <to = 6> (shape)
        y, keys, values =
            com.microsoft.GroupQueryAttention <num_heads = 6, kv_num_heads = 2> (qkv, , , k, v, last, total)
    }"""

    def run(past):
        qkv, _, _, k, v, last, *_ = grouped_inputs(random, 1, past, [past + 1], packed=True)
        server.agrees(model, {"qkv": qkv, "k": k, "v": v, "last": last, "mask": np.ones((1, past + 1), bool)})
        return server.metric('cache_misses_total{cache="trace"}')

    assert run(5) == run(6) == run(43) > 0


def test_group_query_attention_refuses_lengths_beyond_its_cache(server, random):
    with pytest.raises(Refused, match=r"422 .*than the 11 in past_key"):
        server.op("GroupQueryAttention", *grouped_inputs(random, 1, 11, [20]), num_heads=6, kv_num_heads=2)


@pytest.mark.parametrize(("op", "inputs"), [("Gelu", 1), ("QuickGelu", 1), ("FastGelu", 2), ("BiasGelu", 2)])
def test_gelus(server, random, op, inputs):
    server.op_agrees(op, *[normal(random, 3, 7, 13) * 3, normal(random, 13)][:inputs], **MICROSOFT)


@pytest.mark.parametrize(("activation", "parameters"), [("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.1, 0.3])])
def test_fused_conv(server, random, activation, parameters):
    inputs = normal(random, 2, 3, 7, 11), normal(random, 5, 3, 3, 3), normal(random, 5), normal(random, 2, 5, 7, 11)
    attributes = {"activation": activation, "activation_params": parameters, "pads": [1] * 4}
    server.op_agrees("FusedConv", *inputs, **attributes, **MICROSOFT)


@pytest.mark.parametrize(("op", "vectors"), [("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)])
def test_skip_normalizations(server, random, op, vectors):
    inputs = normal(random, 2, 7, 37), normal(random, 1, 7, 37), *(normal(random, 37) for _ in range(vectors))
    model, feeds = one_node(op, inputs, outputs=4, domain="com.microsoft")
    assert_same(server.model(model, feeds)[::3], onnx_runtime(model, feeds)[::3], atol=1e-5)


@pytest.mark.parametrize(("op", "outputs"), [("LayerNormalization", 3), ("SimplifiedLayerNormalization", 2)])
def test_normalizations_in_an_early_opset(server, random, op, outputs):
    server.op_agrees(op, normal(random, 2, 7, 37), normal(random, 37), outputs=outputs, opset=14)


def test_embed_layer_normalization(server, random):
    words, segments = (random.integers(0, count, (2, 7), np.int32) for count in (23, 2))
    tables = [normal(random, rows, 37) for rows in (23, 11, 2)]
    inputs = *tables, normal(random, 37), normal(random, 37), np.int32(np.arange(7) < [[7], [4]])
    server.op_agrees("EmbedLayerNormalization", words, segments, *inputs, outputs=3, **MICROSOFT)
    with pytest.raises(Refused, match=r"422 .*out of range"):
        server.op("EmbedLayerNormalization", words + 20, segments, *inputs)
