"""Declares the operators that ONNX Runtime's optimisers write, so that they are checked and listed like ONNX's."""

from typing import Any

import onnx
from onnx.defs import OpSchema

MICROSOFT = "com.microsoft"

_FLOATS = "float float16 bfloat16"
_BYTES = "int8 uint8"
_Type, _Option = OpSchema.AttrType, OpSchema.FormalParameterOption
_REQUIRED_INT = object()


def _declare(name: str, signature: str, types: dict[str, str], domain: str = MICROSOFT, **attributes: Any) -> None:
    """A parameter is `name` of type T or `name:Type`, with `?` if optional. An attribute is a default or a type."""
    inputs, outputs = ([_parameter(word) for word in side.split()] for side in signature.split("->"))
    schema = OpSchema(
        name,
        domain,
        1,
        inputs=inputs,
        outputs=outputs,
        type_constraints=[(key, [f"tensor({word})" for word in words.split()], "") for key, words in types.items()],
        attributes=[_attribute(key, value) for key, value in attributes.items()],
    )
    onnx.defs.register_schema(schema)


def _parameter(word: str) -> OpSchema.FormalParameter:
    name, _, type_name = word.removesuffix("?").partition(":")
    option = _Option.Optional if word.endswith("?") else _Option.Single
    return OpSchema.FormalParameter(name, type_name or "T", param_option=option)


def _attribute(name: str, value: Any) -> OpSchema.Attribute:
    if value is _REQUIRED_INT:
        return OpSchema.Attribute(name, _Type.INT)
    if isinstance(value, _Type):
        return OpSchema.Attribute(name, value, required=False)
    return OpSchema.Attribute(name, onnx.helper.make_attribute(name, value))


_declare("Gelu", "X -> Y", {"T": f"{_FLOATS} double"})
_declare("FastGelu", "X bias? -> Y", {"T": f"{_FLOATS} double"})
_declare("BiasGelu", "A B -> C", {"T": f"{_FLOATS} double"})
_declare("QuickGelu", "X -> Y", {"T": f"{_FLOATS} double"}, alpha=1.702)
_declare(
    "FusedMatMul", "A B -> Y", {"T": f"{_FLOATS} double"}, alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0
)
_declare(
    "FusedConv",
    "X W B? Z? -> Y",
    {"T": "float float16 double"},
    activation=_Type.STRING,
    activation_params=_Type.FLOATS,
    auto_pad="NOTSET",
    group=1,
    dilations=_Type.INTS,
    kernel_shape=_Type.INTS,
    pads=_Type.INTS,
    strides=_Type.INTS,
)

for _name, _signature in {
    "LayerNormalization": "X Scale:V B:V? -> Y:V Mean:U? InvStdDev:U?",  # ONNX's own begins at opset 17
    "SimplifiedLayerNormalization": "X scale:V -> Y:V inv_std_var:U?",
}.items():
    _types = {"T": f"{_FLOATS} double", "U": "float double", "V": f"{_FLOATS} double"}
    _declare(_name, _signature, _types, "", axis=-1, epsilon=1e-5, stash_type=1)
for _name, _inputs in {
    "SkipLayerNormalization": "input skip gamma beta? bias?",
    "SkipSimplifiedLayerNormalization": "input skip gamma bias?",
}.items():
    _signature = f"{_inputs} -> output mean:U? inv_std_var:U? input_skip_bias_sum?"
    _declare(_name, _signature, {"T": _FLOATS, "U": "float"}, epsilon=1e-12)
_declare(
    "EmbedLayerNormalization",
    """input_ids:M segment_ids:M? word_embedding position_embedding segment_embedding? gamma beta mask:M?
    position_ids:M? -> output mask_index:M? embedding_sum?""",
    {"T": "float float16", "M": "int32"},
    epsilon=1e-12,
    mask_index_type=_Type.INT,
)

_declare(
    "RotaryEmbedding",
    "input position_ids:M cos_cache sin_cache -> output",
    {"T": _FLOATS, "M": "int64"},
    interleaved=0,
    is_packed_batching=0,
    num_heads=0,
    rotary_embedding_dim=0,
    scale=1.0,
)
_declare(
    "Attention",
    "input weights bias? mask_index:M? past? attention_bias? past_sequence_length:M? -> output present?",
    {"T": _FLOATS, "M": "int32"},
    num_heads=_REQUIRED_INT,
    do_rotary=0,
    mask_filter_value=-10000.0,
    past_present_share_buffer=0,
    qkv_hidden_sizes=_Type.INTS,
    rotary_embedding_dim=0,
    scale=_Type.FLOAT,
    unidirectional=0,
)
_declare(
    "MultiHeadAttention",
    """query key? value? bias? key_padding_mask:M? attention_bias? past_key? past_value? past_sequence_length:M?
    cache_indirection:M? -> output present_key? present_value? qk?""",
    {"T": _FLOATS, "M": "int32"},
    num_heads=_REQUIRED_INT,
    mask_filter_value=-10000.0,
    scale=_Type.FLOAT,
    unidirectional=0,
)
_declare(
    "GroupQueryAttention",
    """query key? value? past_key:C? past_value:C? seqlens_k:M total_sequence_length:M cos_cache? sin_cache?
    position_ids:P? attention_bias? head_sink? k_scale:S? v_scale:S? q_norm_weight? k_norm_weight? query_seqlens:M?
    -> output present_key:C? present_value:C? output_qk?""",
    {"T": _FLOATS, "C": f"{_FLOATS} {_BYTES} float8e4m3fn", "M": "int32", "P": "int64", "S": "float"},
    num_heads=_REQUIRED_INT,
    kv_num_heads=_REQUIRED_INT,
    causal=1,
    do_rotary=0,
    k_norm_epsilon=_Type.FLOAT,
    k_quant_type="NONE",
    kv_cache_bit_width=_Type.INT,
    local_window_size=-1,
    q_norm_epsilon=_Type.FLOAT,
    qk_norm_epsilon=1e-6,
    qk_output=0,
    rotary_interleaved=0,
    scale=_Type.FLOAT,
    sliding_window_cache=0,
    smooth_softmax=-1,
    softcap=0.0,
    v_quant_type="NONE",
)

_declare(
    "MatMulNBits",
    "A B:Q scales zero_points:Z? g_idx:M? bias? -> Y",
    {"T": _FLOATS, "Q": "uint8", "Z": f"uint8 {_FLOATS}", "M": "int32"},
    K=_REQUIRED_INT,
    N=_REQUIRED_INT,
    block_size=_REQUIRED_INT,
    accuracy_level=0,
    bits=4,
    weight_prepacked=0,
)
_declare("DynamicQuantizeMatMul", "A B:Q b_scale b_zero_point:Q? bias? -> Y", {"T": "float", "Q": _BYTES})
_declare(
    "MatMulIntegerToFloat",
    "A:P B:Q a_scale b_scale a_zero_point:P? b_zero_point:Q? bias? -> Y",
    {"T": "float float16", "P": _BYTES, "Q": _BYTES},
)
_declare(
    "GatherBlockQuantized",
    "data:Q indices:M scales zero_points:Q? -> output",
    {
        "T": _FLOATS,
        "Q": "int4 uint4 uint8 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz float4e2m1",
        "M": "int32 int64",
    },
    bits=4,
    block_size=128,
    gather_axis=0,
    quantize_axis=1,
)
