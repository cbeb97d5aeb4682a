"""The envelope of a tensor. pydantic never sees the elements: it would take several times as long."""

from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    SkipValidation,
    StrictInt,
    StrictStr,
    Tag,
)

from service.limits import check_limit

MOST_AXES = 64  # as in NumPy

Shape = Annotated[list[Annotated[StrictInt, Field(ge=0, lt=2**31)]], Field(max_length=MOST_AXES, fail_fast=True)]
DTypeName = StrictStr | StrictInt
Elements = Annotated[Any, SkipValidation]


def _counted(items: Any) -> Any:
    if isinstance(items, list | dict):
        check_limit("max_tensors", len(items), "the request", "tensors")
    return items


Counted = BeforeValidator(_counted)  # before pydantic spends time on each


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Values(Strict):
    kind: Literal["values"]
    values: Elements


class Cycle(Strict):
    kind: Literal["cycle"]
    values: Elements


class Repeated(Strict):
    kind: Literal["constant"]
    value: Elements


class Linspace(Strict):
    kind: Literal["linspace"]
    start: float
    end: float


class Wave(Strict):
    kind: Literal["fillFloat32"]
    sin_step: float = Field(alias="sinStep")
    cos_step: float = Field(alias="cosStep")
    scale: float = 1
    offset: float = 0


class Base64(Strict):
    kind: Literal["base64"]
    bytes: StrictStr


KINDS: dict[str, type[Strict]] = {
    "values": Values,
    "cycle": Cycle,
    "constant": Repeated,
    "linspace": Linspace,
    "fillFloat32": Wave,
    "base64": Base64,
}


def _kind_of(data: Any) -> Any:
    return f"<{data.get('kind')}>" if type(data) is dict else "<bare>"


Data = Annotated[
    Annotated[Values, Tag("<values>")]
    | Annotated[Cycle, Tag("<cycle>")]
    | Annotated[Repeated, Tag("<constant>")]
    | Annotated[Linspace, Tag("<linspace>")]
    | Annotated[Wave, Tag("<fillFloat32>")]
    | Annotated[Base64, Tag("<base64>")]
    | Annotated[Elements, Tag("<bare>")],
    Discriminator(
        _kind_of,
        custom_error_type="unknown_kind",
        custom_error_message=f"kind must be one of {', '.join(KINDS)}",
    ),
]


class Tensor(Strict):
    dtype: DTypeName
    shape: Shape
    data: Data


class Tolerances(Strict):
    tolerance: float | None = Field(None, ge=0)
    rel_tolerance: float | None = Field(None, ge=0, alias="relTolerance")
    allow_nan: bool | None = Field(None, alias="allowNaN")


class Declaration(Tolerances):
    """What a case expects of an output."""

    dtype: DTypeName | None = None
    shape: Shape | None = None
    data: Data = None
    sequence: Annotated[list["Declaration"], Counted] | None = None


class TensorSequence(Strict):
    sequence: Annotated[list[Tensor], Counted]


def _form_of(value: Any) -> str:
    return "<bare>" if not isinstance(value, dict) else "<sequence>" if "sequence" in value else "<tensor>"


Input = Annotated[
    Annotated[Tensor, Tag("<tensor>")]
    | Annotated[TensorSequence, Tag("<sequence>")]
    | Annotated[Elements, Tag("<bare>")],
    Discriminator(_form_of),
]
