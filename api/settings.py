"""Everything that can be set. Each field is a flag of `shaderserve serve`, and a SHADERSERVE_* variable."""

from pydantic import ByteSize, Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from gpu.runtime.device import DeviceOptions
from service.pool.pool import PoolOptions


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SHADERSERVE_", validate_default=True)

    host: str = Field("127.0.0.1", description="the address to listen on")
    port: int = Field(8000, ge=0, le=65535, description="the port to listen on; 0 picks a free one")
    grpc_port: int | None = Field(
        None, ge=0, le=65535, description="also serve the Open Inference Protocol over gRPC here"
    )
    api_key: SecretStr | None = Field(None, min_length=1, description="the Bearer key that all but the probes need")
    model_control: bool = Field(False, description="let clients load, reload and unload the named models")
    max_batch: int = Field(
        PoolOptions.max_batch, ge=1, description="the most requests that run together; 1 turns batching off"
    )
    pad: str = Field(
        "",
        description="models, with commas between, whose requests of different lengths are padded with zeros to run together",
    )
    require_gpu: bool = Field(False, description="refuse to start with only a software adapter")
    portable: bool = Field(False, description="hold the adapter to WebGPU's default limits, with the GPU kernels")
    timeout: float = Field(PoolOptions.timeout, gt=0, description="seconds that a job may wait and run")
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

    @property
    def pool(self) -> PoolOptions:
        device = DeviceOptions(int(self.gpu_memory), int(self.max_tensor), self.portable)
        padded = frozenset(filter(None, map(str.strip, self.pad.split(","))))
        return PoolOptions(
            device, self.require_gpu, self.queue_size, self.timeout, int(self.model_cache), self.max_batch, padded
        )
