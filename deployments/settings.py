"""Every setting, once: as a flag, a `SKELTER_*` variable and a builder argument."""

import re
from operator import gt
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from skelter.engine.config import DType, Kernels, Weights

_FAMILY = "HuggingFaceTB/SmolLM2"

OptionalModel = Annotated[str | None, BeforeValidator(lambda name: None if str(name).lower() == "none" else name)]


def replica_range(text: str) -> tuple[int, int]:
    fewest, _, most = text.partition("-")
    return int(fewest), int(most or fewest)


def _replicas(value: object) -> str:
    if not re.fullmatch(r"[1-9]\d*(-\d+)?", text := str(value)) or gt(*replica_range(text)):
        raise ValueError("give a number from 1, or a rising range such as 1-4")
    return text


def _origins(value: object) -> object:
    """As a browser sends them: in lower case, with no slash at the end and no default port."""
    if not isinstance(value, str | list | tuple):
        return value
    given = re.findall(r"[^\s,]+", value) if isinstance(value, str) else value
    origins = [re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", str(each).lower().rstrip("/")) for each in given]
    if not all(re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^\s/?#*@]+", origin) for origin in origins):
        raise ValueError("give origins such as http://localhost:5173, with commas between them and no path")
    return origins


Replicas = Annotated[str, BeforeValidator(_replicas)]
Origins = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_origins)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SKELTER_", env_ignore_empty=True, hide_input_in_errors=True)

    large: str = Field(
        f"{_FAMILY}-1.7B-Instruct",
        min_length=1,
        description="The large model: a hub id, a folder, a GGUF file or ORG/REPO:Q4_K_M.",
    )
    small: OptionalModel = Field(f"{_FAMILY}-360M-Instruct", description="The model for easy items and nodes, or none.")
    draft: OptionalModel = Field("auto", description="Drafts for the large model, or none. auto picks one by its name.")
    quality: float | None = Field(
        None, ge=0, le=1, description="The share of items that must agree with the large model. 0.98 if unset."
    )
    profile: Path | None = Field(None, description="The large model's calibration profile. Found by name if unset.")
    dtype: DType = Field("auto", description="The number format; auto is the fastest that the hardware has.")
    weights: Weights = Field("full", description="int8 rounds the large model's weights: smaller, and not exact.")
    kernels: Kernels = Field("auto", description="torch turns the fused CPU kernels off; triton adds those for a GPU.")
    threads: PositiveInt | None = Field(
        None, description="CPU threads for each model. All of its node's cores if unset."
    )
    kv_gib: PositiveFloat | None = Field(None, description="KV cache of each replica, in GiB. Sized to fit if unset.")
    gpus: NonNegativeInt | None = Field(None, description="GPUs to use in all. Those that are there if unset.")
    large_shards: PositiveInt = Field(1, description="Devices to split each large replica over.")
    parallel: Literal["layers", "tensor"] = Field("layers", description="layers adds memory; tensor adds speed too.")
    large_replicas: Replicas = Field("1", description="Replicas of the large model, or a range to autoscale in.")
    small_replicas: Replicas = Field("1", description="The same for the small model.")
    coordinators: Replicas = Field("1", description="The same for the coordinator.")
    max_requests: PositiveInt = Field(256, description="Requests that a coordinator takes at once. More get a 429.")
    timeout: PositiveFloat = Field(1800, description="Seconds after which an unfinished request gets an error.")
    drain: NonNegativeFloat = Field(30, description="Seconds that a shutdown waits for unfinished requests.")
    host: str = Field("127.0.0.1", description="The address that `skelter serve` listens on.")
    port: int = Field(8000, ge=1, le=65535, description="The port that `skelter serve` listens on.")
    api_key: SecretStr | None = Field(None, min_length=1, description="The bearer token that HTTP clients must send.")
    allow_unauthenticated: bool = Field(False, description="Serve even if others can get in without a key.")
    allowed_origins: Origins = Field((), description="Other sites whose pages may use the API, with commas between.")

    @property
    def key(self) -> str | None:
        return self.api_key.get_secret_value() if self.api_key else None

    @property
    def local_url(self) -> str:
        """Where a client on this machine finds `skelter serve`."""
        return url_of({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host), self.port)


def url_of(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
