"""The service's settings. Each is also an environment variable, such as DEMUR_PORT."""

import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    Field,
    HttpUrl,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from demur.base.errors import SettingsError, describe
from demur.runtime.devices import DeviceName

_POLICY_SETTINGS = ("coverage", "max_error", "policy")
_WEBHOOK_SECRET = re.compile(r"(whsec_)?([A-Za-z0-9+/]{4}){5,}([A-Za-z0-9+/]{2,4})={0,2}")


class Keys(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="DEMUR_", env_ignore_empty=True, frozen=True)

    admin_key: SecretStr | None = None
    admin_key_file: Path | None = None
    review_key: SecretStr | None = None
    api_key: SecretStr | None = None

    def with_key_file(self, *, create: bool) -> Self:
        """Read the admin key from its file, unless it is given directly."""
        path = self.admin_key_file
        if self.admin_key or path is None:
            return self
        try:
            if create and not path.exists():
                _create_key(path)
            key = path.read_text(encoding="utf-8-sig").strip()
        except (OSError, UnicodeError) as error:
            raise SettingsError(f"DEMUR_ADMIN_KEY_FILE cannot be used: {error}") from error
        if not key:
            raise SettingsError(f"DEMUR_ADMIN_KEY_FILE: {path} is empty")
        return self.model_copy(update={"admin_key": SecretStr(key)})


def _create_key(path: Path) -> None:
    """Whole or not at all, readable by its owner alone, and once if replicas race."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        print(secrets.token_urlsafe(32), file=draft, flush=True)
        os.fsync(draft.fileno())
        os.link(draft.name, path)


class Settings(Keys):
    bundle: Path | None = None
    name: str | None = None
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    device: DeviceName = "auto"
    workers: PositiveInt = 1
    keep_alive_seconds: PositiveInt = 75  # Longer than the usual load balancer's 60.
    threads: PositiveInt | None = None
    coverage: float | None = None
    max_error: float | None = None
    policy: str | None = None

    database: SecretStr | None = None
    decision_log: bool = True
    keep_inputs: bool = False
    audit_due_hours: float = Field(default=24, gt=0, le=876_000)
    retention_days: float = Field(default=30, gt=0, le=36_500)
    label_retention_days: float = Field(default=730, gt=0, le=36_500)
    second_opinion: float = Field(default=0, ge=0, le=1)
    reviewer_header: str | None = Field(default=None, pattern="^[A-Za-z0-9_-]+$")
    webhook_url: SecretStr | None = None  # It may hold a password or a token.
    webhook_secret: SecretStr | None = None
    log_format: Literal["auto", "json", "text"] = "auto"

    max_added_classes: int = Field(default=100, ge=0)
    max_answer_bytes: PositiveInt = 4 * 2**30
    max_body_bytes: PositiveInt = 64 * 2**20
    max_body_seconds: PositiveFloat = 60
    max_buffered_bytes: PositiveInt = 512 * 2**20
    max_connections: PositiveInt = 1000
    max_header_seconds: PositiveFloat = 20
    max_instances: PositiveInt = 1024
    max_json_depth: int = Field(default=32, ge=4, le=200)  # The parser itself stops at 200.
    max_kept_bytes: PositiveInt = 2**30
    max_queue: PositiveInt = 2048
    max_unwritten_decisions: PositiveInt = 100_000
    max_wait_seconds: PositiveFloat = 1

    @model_validator(mode="before")
    @classmethod
    def _a_chosen_retention_covers_labels(cls, given: dict[str, Any]) -> dict[str, Any]:
        if "retention_days" in given:
            return {"label_retention_days": given["retention_days"]} | given
        return given

    @field_validator("webhook_url")
    @classmethod
    def _is_a_web_address(cls, url: SecretStr | None) -> SecretStr | None:
        with suppress(ValidationError):
            if url is None or HttpUrl(url.get_secret_value()):
                return url
        raise ValueError("it must be like https://HOST/PATH")

    @field_validator("webhook_secret")
    @classmethod
    def _is_a_signing_secret(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret and not _WEBHOOK_SECRET.fullmatch(secret.get_secret_value()):
            raise ValueError("it must be whsec_ and then at least 16 random bytes in base64")
        return secret

    @model_validator(mode="after")
    def _each_has_what_it_needs(self) -> Self:
        if self.webhook_url and not self.webhook_secret:
            raise ValueError("DEMUR_WEBHOOK_URL needs DEMUR_WEBHOOK_SECRET")
        if self.reviewer_header and not self.review_key:
            raise ValueError("DEMUR_REVIEWER_HEADER needs DEMUR_REVIEW_KEY, for the proxy to send")
        if self.keep_inputs and not self.decision_log:
            raise ValueError("--keep-inputs needs the decision log")
        return self

    @property
    def database_url(self) -> str | None:
        return self.database.get_secret_value() if self.database else None

    @classmethod
    def from_flags(cls, **flags: Any) -> Self:
        """Flags that were given win over the environment."""
        given = {name: value for name, value in flags.items() if value is not None}
        if given.keys() & _POLICY_SETTINGS:
            given = dict.fromkeys(_POLICY_SETTINGS) | given
        try:
            return cls(**given).with_key_file(create=True)
        except ValidationError as error:
            hint = "check the flags and the DEMUR_ variables"
            raise SettingsError(f"{describe(error)} ({hint})") from error
