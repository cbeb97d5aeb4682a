"""How the pool and its workers are set up."""

from dataclasses import dataclass, field

from gpu.runtime.reports import DeviceOptions


@dataclass(frozen=True)
class PoolOptions:
    device: DeviceOptions = field(default_factory=DeviceOptions)
    adapters: str = ""  # as `choose_adapters` takes them
    require_gpu: bool = False
    queue_size: int = 256
    timeout: float = 120
    model_cache_bytes: int = 2 << 30
    max_batch: int = 64
    padded_models: frozenset[str] = frozenset()
