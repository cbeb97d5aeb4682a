"""How each scalar operation is spelt in WGSL."""

import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from gpu.compiler.templates import prelude
from gpu.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, INDEX, DType
from gpu.errors import Unsupported
from gpu.lazy.expr import Expr

# Where WGSL's own meaning is the right one. A prelude function called `<name>_<type>` takes precedence.
BUILT_IN = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "neg": "-{}",
    "abs": "abs({})",
    "min": "min({}, {})",
    "max": "max({}, {})",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "not": "~{}",
    "less": "({} < {})",
    "less_equal": "({} <= {})",
    "equal": "{} == {}",
    "where": "select({2}, {1}, {0})",
    "floor": "floor({})",
    "ceil": "ceil({})",
    "trunc": "trunc({})",
    "round": "round({})",
    "sqrt": "sqrt({})",
}
_EXACT = {"where", "min", "max", "abs", "neg", "floor", "ceil", "trunc", "round"}
_WRAPPING = {"add", "sub", "mul", "div", "neg", "abs", "not", "pow", "shift_left"}


def number(value: float, dtype: DType) -> str:
    kind = dtype.wgsl
    if dtype is BOOL:
        return "true" if value else "false"
    if not dtype.is_float:
        if value == -(2 ** (max(dtype.bits, 32) - 1)):
            return f"({number(value + 1, dtype)} - 1)"
        return f"{kind}({value})" if value < 2**63 else f"{value}lu"
    with np.errstate(over="ignore"):
        exact = dtype.wide.numpy.type(value)
    if math.isfinite(exact) and abs(exact) >= np.finfo(dtype.wide.numpy).tiny:
        return f"{kind}({float(exact)!r})"
    # WGSL cannot spell these, and a compiler that sees a zero drops the NaN from `x * 0`.
    bits = int(exact.view(f"u{exact.itemsize}"))
    return f"from_bits_{kind}({bits:#x}{'lu' if kind == 'f64' else 'u'})"


def float_bits(value: float) -> int:
    with np.errstate(over="ignore"):
        return int(np.float32(value).view(np.int32))


def operation(expr: Expr, operands: Sequence[str]) -> str:
    source, dtype = expr.args[-1].dtype, expr.dtype
    if expr.op == "cast":
        return _cast(operands[0], source, dtype)
    if expr.op == "bitcast":
        return _bitcast(operands[0], source, dtype)
    if dtype.is_float and _could_cancel(expr):
        operands = [f"opaque_{dtype.wgsl}({operands[0]})", *operands[1:]]
        operands[1] = f"opaque_{dtype.wgsl}({operands[1]})" if expr.args[0] is not expr.args[1] else operands[1]
    text = call(expr.op, source, *operands)
    if dtype.is_float and dtype.bits < 32 and expr.op not in _EXACT:
        return _rounded(text, dtype)  # so that a result does not depend on what was fused
    return _wrapped(text, dtype) if expr.op in _WRAPPING else text


def call(function: str, dtype: DType, *operands: str) -> str:
    if (name := f"{function}_{dtype.wgsl}") in prelude() and not (dtype is INDEX and function in BUILT_IN):
        return f"{name}({', '.join(operands)})"
    if function not in BUILT_IN:
        raise Unsupported(f"{function} is not implemented for {dtype}")
    return BUILT_IN[function].format(*operands)


def _could_cancel(expr: Expr) -> bool:
    """Drivers rewrite `(a + b) - a` to `b` and `a - a` to 0, which loses roundings and NaNs that ONNX keeps."""
    family = {"add", "sub", "neg"} if expr.op in ("add", "sub") else {"mul", "div"}
    if expr.op not in family:
        return False
    left, right = expr.args
    if left is right:
        return expr.op in ("sub", "div")

    def parts(side: Expr) -> set[Expr | None]:
        inner = side.args if side.op in family else ()
        return {None if part.op == "literal" else part for part in (side, *inner)}

    return bool(parts(left) & parts(right))


def _rounded(text: str, dtype: DType) -> str:
    return f"rounded_float16({text})" if dtype is FLOAT16 else decode(encode(text, dtype), dtype)


def _wrapped(text: str, dtype: DType) -> str:
    return f"extractBits({text}, 0u, {dtype.bits}u)" if dtype.is_integer and dtype.bits < 32 else text


def _cast(text: str, source: DType, dtype: DType) -> str:
    if dtype is BOOL:
        return f"is_nonzero_{source.wgsl}({text})" if source.is_float else f"{text} != {number(0, source)}"
    if source is BOOL:
        return f"select({number(0, dtype)}, {number(1, dtype)}, {text})"
    if dtype is INDEX and source.is_integer and source.wgsl != "i32":
        return f"index_from_{source.wgsl}({text})"
    if dtype.is_float and dtype.bits < 32:
        return _rounded(unrounded(text, source), dtype)
    if source.wgsl in ("i32", "u32") and dtype.wgsl in ("i64", "u64"):
        return f"{dtype.wgsl}(extend_{source.wgsl}({text}))"
    kind = "i32" if dtype.bits < 32 else dtype.wgsl  # 8 and 16 bits wrap, from floats too
    if (name := f"{kind}_from_{source.wgsl}") in prelude():
        text = f"{name}({text})"
    if source.is_float and dtype.bits < 8:  # out of range is undefined: 0 is what ml_dtypes gives
        text = f"select(0, {text}, clamp({text}, {dtype.limits[0]}, {dtype.limits[1]}) == {text})"
    return _wrapped(f"{dtype.wgsl}({text})", dtype)


def unrounded(text: str, source: DType) -> str:
    """As an f32 from which a narrower float rounds as it would from the original."""
    return f"f32({text})" if source.bits < 32 or source is FLOAT32 else f"round_to_odd_{source.wgsl}({text})"


def _bitcast(text: str, source: DType, dtype: DType) -> str:
    if dtype.itemsize >= 4:
        return f"bitcast<{dtype.wgsl}>({text})"
    bits = encode(text, source)
    return _converter("decode", bits, dtype) if dtype is FLOAT16 else decode(bits, dtype)  # unpacking quiets NaNs


def encode(text: str, dtype: DType) -> str:
    """A value narrower than a word, as its bits in a u32."""
    if dtype.is_float:
        return _converter("encode", text, dtype)
    return f"u32({text})" if dtype is BOOL else f"extractBits(u32({text}), 0u, {dtype.bits}u)"


def decode(text: str, dtype: DType) -> str:
    """The value in the low bits of a u32; the bits above it may be anything."""
    if dtype is BOOL:
        return f"(({text}) & 0xffu) != 0u"
    if dtype is FLOAT16:
        return f"unpack2x16float({text}).x"
    if dtype is BFLOAT16:
        return f"bitcast<{FLOAT32.wgsl}>(({text}) << 16u)"
    return _converter("decode", text, dtype) if dtype.is_float else _wrapped(f"{dtype.wgsl}({text})", dtype)


def _converter(direction: str, text: str, dtype: DType) -> str:
    if (name := f"{direction}_{dtype.name}") in prelude():
        return f"{name}({text})"
    info = ml_dtypes.finfo(dtype.numpy)
    with np.errstate(all="ignore"):
        codes = np.array([info.max, np.inf, np.nan], np.float32).astype(dtype.numpy).view(f"u{dtype.itemsize}")
    layout = (dtype.bits, info.nmant, 1 - info.minexp, *codes)
    return f"{direction}_float({text}, {', '.join(f'{field}u' for field in layout)})"
