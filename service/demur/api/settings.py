"""The service's settings. Each is also an environment variable, such as DEMUR_PORT."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from demur.errors import SettingsError, describe
from demur.runtime.devices import DeviceName


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="DEMUR_", env_ignore_empty=True, frozen=True)

    bundle: Path | None = None
    name: str | None = None
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    device: DeviceName = "auto"
    workers: PositiveInt = 1
    coverage: float | None = None
    max_error: float | None = None

    admin_key: SecretStr | None = None
    api_key: SecretStr | None = None

    max_body_bytes: PositiveInt = 64 * 2**20
    max_body_seconds: PositiveFloat = 60
    max_buffered_bytes: PositiveInt = 512 * 2**20
    max_instances: PositiveInt = 1024
    max_json_depth: int = Field(default=32, ge=4, le=200)  # The parser itself stops at 200.
    max_queue: PositiveInt = 2048
    max_wait_seconds: PositiveFloat = 1

    @classmethod
    def from_flags(cls, **flags: Any) -> Self:
        """Flags that were given win over the environment."""
        given = {name: value for name, value in flags.items() if value is not None}
        if given.keys() & {"coverage", "max_error"}:
            given = {"coverage": None, "max_error": None} | given
        try:
            return cls(**given)
        except ValidationError as error:
            hint = "check the flags and the DEMUR_ variables"
            raise SettingsError(f"{describe(error)} ({hint})") from error
