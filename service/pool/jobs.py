"""The messages between the server and a worker."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gpu.errors import Error, NotFound
from gpu.runtime.reports import Activity
from service.graphs.loading import ModelSource
from service.types import HostValue, ValueType


class ModelMissing(NotFound):
    """The worker does not hold this model; send the job again with its content."""

    code = "unknown_model"


@dataclass(frozen=True)
class Interface:
    inputs: dict[str, ValueType]
    outputs: dict[str, ValueType]


@dataclass(frozen=True)
class Job:
    """Runs a model. With no `inputs` it only loads it, and the answer is its `Interface`."""

    model: ModelSource
    inputs: Mapping[str, HostValue] | None = None
    outputs: tuple[str, ...] = ()
    name: str = ""  # of a model that the server was given; safe as a metric's label
    explain: bool = False  # time each kernel, and so run alone


@dataclass
class Outcome:
    answer: Any = None
    error: Error | None = None
    activity: Activity = field(default_factory=Activity)
    host_operators: list[str] = field(default_factory=list)
    device: str = ""
    device_bytes: int = 0
    seconds: float = 0
    name: str = ""  # the job's
    batch_size: int = 1  # the jobs that ran together with this one, itself included
    leads_batch: bool = True  # they share one `activity`, which must be counted once
