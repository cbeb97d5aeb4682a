"""What a device is told and what it reports. A process that only passes these on need not load wgpu or a driver."""

from collections import defaultdict
from dataclasses import dataclass, field

from gpu.compiler.tiles import Problem

Lookup = tuple[str, bool]  # a cache, and whether it had the answer

INSTALL_ADVICE = (
    "install your GPU's Vulkan driver, or Mesa's (on Debian and Ubuntu: sudo apt-get install mesa-vulkan-drivers)"
)
MOST_TIMED = 5000  # dispatches of one run; a long loop has far more


@dataclass(frozen=True)
class DeviceOptions:
    memory_bytes: int = 8 << 30
    tensor_bytes: int = 2**31 - 256  # addresses are 32-bit
    portable: bool = False  # WebGPU's default limits and the kernels shaped for GPUs, whatever the adapter


@dataclass(frozen=True)
class AdapterInfo:
    index: int
    name: str
    backend: str
    driver: str
    software: bool
    uuid: str = ""  # empty unless it is known, and is this adapter's alone

    @property
    def identity(self) -> str:
        """For `choose_adapters`. Indices shift when a GPU drops out."""
        return self.uuid or str(self.index)


@dataclass(frozen=True)
class KernelTime:
    kernel: str
    origins: tuple[str, ...]
    source: str
    grid: tuple[int, int]
    problem: Problem | None
    seconds: float


@dataclass(slots=True)
class Activity:
    """What the device has done since this was last reset."""

    dispatches: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    cache: defaultdict[Lookup, int] = field(default_factory=lambda: defaultdict(int))
    kernels: list[KernelTime] | None = None  # a list asks for each dispatch to be timed

    @property
    def wants_times(self) -> bool:
        return self.kernels is not None and len(self.kernels) < MOST_TIMED

    def spend(self, **stages: float) -> None:
        for stage, seconds in stages.items():
            self.seconds[stage] = self.seconds.get(stage, 0) + seconds
