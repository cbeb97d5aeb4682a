"""Changes the width of integers on their way in or out."""

from gpu.dtypes import Array, DType
from gpu.errors import Invalid


def converted_integers(array: Array, dtype: DType, path: str) -> Array:
    for value in (int(array.min()), int(array.max())) if array.size else ():
        if not dtype.limits[0] <= value <= dtype.limits[1]:
            raise Invalid(f"{path} holds {value}, which does not fit in {dtype}", code="out_of_range", path=path)
    return array.astype(dtype.numpy)
