"""Compares results with what a case declares about them."""

from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np

from api.tensors.decoding import Decoder, dtype_at
from api.tensors.encoding import listed
from api.tensors.schema import Declaration, Tolerances
from gpu import dtypes
from gpu.dtypes import FLOAT32, FLOAT64, Array, DType
from service.types import HostValue

Report = dict[str, Any]


def default_tolerance(dtype: DType) -> float:
    """Both the absolute and the relative one."""
    if not dtype.is_float or dtype.bits <= 8:
        return 0
    return {FLOAT32: 1e-5, FLOAT64: 1e-12}.get(dtype) or 2 * float(ml_dtypes.finfo(dtype.numpy).eps)


def check(
    results: Mapping[str, HostValue], declared: Mapping[str, Declaration], case: Tolerances, decoder: Decoder
) -> Report | None:
    reports = {
        name: _check(results[name], wanted, case, decoder, f"outputs.{name}") for name, wanted in declared.items()
    }
    reports = {name: report for name, report in reports.items() if report["compared"]}
    return {"passed": all(report["passed"] for report in reports.values()), "outputs": reports} if reports else None


def _check(got: HostValue, wanted: Declaration, case: Tolerances, decoder: Decoder, path: str) -> Report:
    compared = [field for field in ("dtype", "shape", "data") if getattr(wanted, field) is not None]

    def report(reason: str | None, **details: Any) -> Report:
        return {"passed": reason is None, "compared": compared, **({"reason": reason} if reason else {}), **details}

    if wanted.sequence is not None:
        compared.append("length")
        if not isinstance(got, list) or len(got) != len(wanted.sequence):
            return report(f"it is not a sequence of {len(wanted.sequence)}")
        pairs = enumerate(zip(got, wanted.sequence, strict=True))
        items = [_check(*pair, case, decoder, f"{path}.sequence.{n}") for n, pair in pairs]
        compared += dict.fromkeys(field for item in items for field in item["compared"])
        return report(next((item["reason"] for item in items if not item["passed"]), None), sequence=items)
    if not isinstance(got, np.ndarray):
        return report("it is not a tensor" if compared else None)
    dtype = dtypes.of(got.dtype)
    if wanted.dtype is not None and (declared := dtype_at(wanted.dtype, f"{path}.dtype")) is not dtype:
        return report(f"its dtype is {dtype}, not {declared}")
    if wanted.shape is not None and wanted.shape != list(got.shape):
        return report(f"its shape is {list(got.shape)}, not {wanted.shape}")
    if wanted.data is None:
        return report(None)
    want = decoder.tensor(dtype, list(got.shape), wanted.data, path)
    absolute, relative, allow_nan = (
        getattr(case, field) if getattr(wanted, field) is None else getattr(wanted, field)
        for field in ("tolerance", "rel_tolerance", "allow_nan")
    )
    if absolute is None and relative is None:
        absolute = relative = default_tolerance(dtype)
    off = excess(got.ravel(), want.ravel(), dtype, absolute or 0, relative or 0, bool(allow_nan))
    if not off.any():
        return report(None)
    worst = int(off.argmax())
    index = [int(at) for at in np.unravel_index(worst, got.shape)]
    pair = {"got": got.ravel()[worst], "want": want.ravel()[worst]}
    reason = (
        f"{np.count_nonzero(off)} of {got.size} elements differ; at {index} it is {pair['got']}, not {pair['want']}"
    )
    shown = {side: _scalar(np.array([value], dtype.numpy), dtype) for side, value in pair.items()}
    return report(reason, worst={"index": index, **shown})


def _scalar(one: Array, dtype: DType) -> Any:
    if dtype.is_float and not np.isfinite(number := float(one[0])):
        return "NaN" if np.isnan(number) else "Infinity" if number > 0 else "-Infinity"
    return listed(one, dtype)[0]


def excess(got: Array, want: Array, dtype: DType, absolute: float, relative: float, allow_nan: bool) -> Array:
    """How far each element is off, or 0 where it passes."""
    if not (dtype.is_float or dtype.is_integer):
        return np.not_equal(got, want)
    with np.errstate(all="ignore"):
        allowed = absolute + relative * np.abs(want.astype(np.float64))
        if dtype.is_integer:
            got, want = got.astype(f"{dtype.kind}64"), want.astype(f"{dtype.kind}64")
            gap = np.maximum(got, want).astype(np.uint64) - np.minimum(got, want).astype(np.uint64)
            return np.where(gap <= np.minimum(allowed, 2.0**64 - 2048).astype(np.uint64), 0, gap)
        got, want = got.astype(np.float64), want.astype(np.float64)
        gap = np.abs(got - want)
        passes = (got == want) | (np.isfinite(got) & np.isfinite(want) & (gap <= allowed))
        return np.where(passes | (allow_nan & np.isnan(got) & np.isnan(want)), 0, np.where(np.isnan(gap), np.inf, gap))
