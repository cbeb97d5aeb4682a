"""The bodies of requests and of errors."""

from typing import Annotated, Any

from pydantic import BaseModel, Discriminator, Field, StrictInt, StrictStr, Tag

from api.tensors.schema import Counted, Declaration, Elements, Input, Strict, Tolerances


def _container_of(value: Any) -> str:
    return "<list>" if isinstance(value, list) else "<object>"


Inputs = Annotated[
    Annotated[dict[str, Input], Tag("<object>")] | Annotated[list[Input], Tag("<list>")],
    Discriminator(_container_of),
    Counted,
]
Outputs = Annotated[
    Annotated[dict[str, Declaration], Tag("<object>")] | Annotated[list[StrictStr | None], Tag("<list>")],
    Discriminator(_container_of),
    Counted,
]


class Checked(Tolerances):
    outputs: Outputs | None = None

    @property
    def declarations(self) -> dict[str, Declaration]:
        return self.outputs if isinstance(self.outputs, dict) else {}


class Case(Checked):
    """One call of an operator."""

    inputs: Inputs
    name: str | None = None
    op: str | None = None
    opset: StrictInt | None = Field(None, ge=1, lt=2**31)
    attrs: dict[str, Elements] = Field(default_factory=dict)
    args: dict[str, Elements] = Field(default_factory=dict)
    provenance: Elements = None
    tunables: Elements = None
    skip_gpu: Elements = Field(None, alias="skipGpu")


class FixtureFile(Strict):
    cases: list[Elements]
    op: str | None = None
    fixture_arrays: dict[str, Elements] = Field(default_factory=dict, alias="fixtureArrays")
    provenance: Elements = None


class SentModel(Strict):
    """Exactly one of: the model's bytes in base64, or ONNX's text format."""

    onnx: StrictStr | None = None
    text: StrictStr | None = None


class ModelRun(Checked):
    model: Annotated[
        Annotated[StrictStr, Tag("<name>")] | Annotated[SentModel, Tag("<sent>")],
        Discriminator(lambda value: "<sent>" if isinstance(value, dict) else "<name>"),
    ]
    inputs: Annotated[dict[str, Input], Counted] = Field(default_factory=dict)


class Failure(BaseModel):
    """The reply to any request that fails."""

    error: str
    code: str
    path: str | None = None
