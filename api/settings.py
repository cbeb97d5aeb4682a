"""Everything that can be set. Each field is a flag of `shaderserve serve`, and a SHADERSERVE_* variable."""

from dataclasses import fields

from pydantic import ByteSize, Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from gpu.runtime.reports import DeviceOptions
from service.limits import Limits
from service.logs import LogFormat
from service.pool.options import PoolOptions


def names_in(listed: str) -> frozenset[str]:
    return frozenset(filter(None, map(str.strip, listed.split(","))))


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SHADERSERVE_", validate_default=True)

    host: str = Field("127.0.0.1", description="the address to listen on")
    port: int = Field(8000, ge=0, le=65535, description="the port to listen on; 0 picks a free one")
    grpc_port: int | None = Field(
        None, ge=0, le=65535, description="also serve the Open Inference Protocol over gRPC here"
    )
    api_key: SecretStr | None = Field(None, min_length=1, description="the Bearer key that all but the probes need")
    allowed_hosts: str = Field("", description="names, with commas between, that clients may call this server by")
    allowed_origins: str = Field("", description="origins, with commas between, that count as this server's own")
    allow_sent_models: bool = Field(False, description="take models in requests on a network address with no key")
    model_control: bool = Field(False, description="let clients load, reload and unload the named models")
    max_batch: int = Field(
        PoolOptions.max_batch, ge=1, description="the most requests that run together; 1 turns batching off"
    )
    pad: str = Field(
        "",
        description="models, with commas between, whose requests are padded with zeros to run together",
    )
    device: str = Field("", description="adapters, by index or UUID, with commas between (default: every GPU)")
    require_gpu: bool = Field(False, description="refuse to start with only a software adapter")
    portable: bool = Field(False, description="hold the adapter to WebGPU's default limits, with the GPU kernels")
    timeout: float = Field(
        PoolOptions.timeout, gt=0, allow_inf_nan=False, description="seconds that a job may wait and run"
    )
    queue_size: int = Field(PoolOptions.queue_size, ge=1, description="jobs that may wait for a device")
    max_body: ByteSize = Field(ByteSize(1 << 30), description="the largest request body")
    max_tensor: ByteSize = Field(
        ByteSize(DeviceOptions.tensor_bytes),
        le=DeviceOptions.tensor_bytes,
        description="the largest tensor, and the most that a request's inputs may take together",
    )
    gpu_memory: ByteSize = Field(
        ByteSize(DeviceOptions.memory_bytes), description="the most memory to hold on a device"
    )
    model_cache: ByteSize = Field(
        ByteSize(PoolOptions.model_cache_bytes), gt=0, description="host memory for models sent in requests"
    )
    max_held: ByteSize = Field(
        ByteSize(Limits.max_held), description="the most that the bodies and inputs of all requests in flight may take"
    )
    max_result: ByteSize = Field(ByteSize(Limits.max_result), description="the most that a run's results may take")
    max_listed: int = Field(Limits.max_listed, ge=1, description="elements that a reply may list as JSON values")
    max_json_depth: int = Field(
        Limits.max_json_depth, ge=1, le=Limits.max_json_depth, description="the deepest nesting of a JSON body"
    )
    max_tensors: int = Field(Limits.max_tensors, ge=1, description="tensors that a request may bring or ask for")
    max_rank: int = Field(Limits.max_rank, ge=0, le=Limits.max_rank, description="axes of a tensor in a request")
    max_nodes: int = Field(Limits.max_nodes, ge=1, description="nodes of a model, with its functions expanded")
    max_nesting: int = Field(
        Limits.max_nesting, ge=0, le=256, description="the deepest nesting of subgraphs and functions"
    )
    max_expansion: ByteSize = Field(
        ByteSize(Limits.max_expansion), description="what functions, sparse tensors or joined strings may grow to"
    )
    max_trips: int = Field(Limits.max_trips, ge=1, description="trips of one Loop or Scan")
    log_format: LogFormat = Field("text", description="text or json")
    access_log: bool = Field(False, description="log every request")
    traces: str | None = Field(None, pattern="^https?://", description="the URL of an OTLP/HTTP collector for traces")

    @property
    def limits(self) -> Limits:
        return Limits(**{field.name: int(getattr(self, field.name)) for field in fields(Limits)})

    @property
    def pool(self) -> PoolOptions:
        return PoolOptions(
            device=DeviceOptions(int(self.gpu_memory), int(self.max_tensor), self.portable),
            adapters=self.device,
            require_gpu=self.require_gpu,
            queue_size=self.queue_size,
            timeout=self.timeout,
            model_cache_bytes=int(self.model_cache),
            max_batch=self.max_batch,
            padded_models=names_in(self.pad),
        )
