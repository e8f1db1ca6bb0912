"""The admin's settings: environment variables, over a TOML file, over the defaults."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    IPvAnyNetwork,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from jobroll_admin.errors import Invalid
from jobroll_admin.model.access_options import Issuer, OidcRoles, PublicUrl
from jobroll_admin.model.channel_urls import check_smtp_url
from jobroll_admin.model.zones import find_zone
from jobroll_admin.text import NAME_LIMIT
from jobroll_admin.translations import LANGUAGES, find_language
from jobroll_admin.validation import explain
from jobroll_executor.credentials import DEFAULT_DATA_DIR


def _fit_for_a_header(token: SecretStr) -> SecretStr:
    text = token.get_secret_value()
    if not (text.isascii() and text.isprintable() and len(text) <= NAME_LIMIT):
        raise Invalid(f"a token must be at most {NAME_LIMIT} printable ASCII characters.")
    return token


def _split(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


Token = Annotated[SecretStr, AfterValidator(_fit_for_a_header)]
Seconds = Annotated[float, Field(gt=0, le=365 * 86400)]
Networks = Annotated[list[IPvAnyNetwork], NoDecode, BeforeValidator(_split)]
LogFormat = Annotated[Literal["text", "json"], BeforeValidator(lambda text: str(text).lower())]


class Settings(BaseSettings):
    """config.example.toml explains each of these."""

    model_config = SettingsConfigDict(env_prefix="JOBROLL_", env_ignore_empty=True, frozen=True)

    listen: str = "127.0.0.1:8080"
    data_dir: Annotated[Path, AfterValidator(Path.expanduser)] = Path(DEFAULT_DATA_DIR)
    database_url: SecretStr | None = None
    access_token: Token | None = None
    previous_access_token: Token | None = None
    admin_password: SecretStr | None = None
    api_token: Token | None = None
    sweep_seconds: Seconds = 30
    dead_seconds: Seconds = 90
    event_retention_seconds: Seconds = 86400
    timezone: str = "UTC"
    retention_days: Annotated[int, Field(ge=1, le=36500)] = 30
    success_retention_days: Annotated[float, Field(gt=0, le=36500)] | None = None
    waiting_limit: Annotated[int, Field(ge=1, le=1_000_000_000)] = 20_000_000
    executor_networks: Networks = []
    alert_networks: Networks = []
    alert_language: str = "en"
    smtp_url: SecretStr | None = None
    log_format: LogFormat = "text"
    public_url: PublicUrl | None = None
    trusted_proxies: Networks = []
    oidc_issuer: Issuer | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None
    oidc_scopes: str = "openid email profile"
    oidc_groups_claim: str = "groups"
    oidc_roles: Annotated[OidcRoles, NoDecode] = {}

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    @model_validator(mode="before")
    @classmethod
    def _trim(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Spaces around a value are dropped, and a blank value is no value."""
        trimmed = {k: v.strip() if isinstance(v, str) else v for k, v in given.items()}
        return {name: value for name, value in trimmed.items() if value != ""}

    @field_validator("listen")
    @classmethod
    def _host_and_port(cls, listen: str) -> str:
        try:
            parts = urlsplit(f"//{listen}")
            if parts.hostname and parts.port and parts.netloc == listen:
                return listen
        except ValueError:
            pass
        raise Invalid(f"listen must be a host and a port, like 127.0.0.1:8080; got {listen!r}.")

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        return find_zone(name).key

    @field_validator("alert_language")
    @classmethod
    def _known_language(cls, tag: str) -> str:
        if language := find_language(tag):
            return language
        raise Invalid(f"alert_language must be {' or '.join(LANGUAGES)}; got {tag!r}.")

    @field_validator("smtp_url")
    @classmethod
    def _mail_server(cls, url: SecretStr | None) -> SecretStr | None:
        if url:
            check_smtp_url(url.get_secret_value())
        return url

    @model_validator(mode="after")
    def _whole_oidc_client(self) -> "Settings":
        if bool(self.oidc_issuer) != bool(self.oidc_client_id):
            raise Invalid("oidc_issuer and oidc_client_id must be set together.")
        return self

    @model_validator(mode="after")
    def _successes_go_first(self) -> "Settings":
        if (self.success_retention_days or 0) > self.retention_days:
            raise Invalid(
                f"success_retention_days must be at most retention_days, {self.retention_days}."
            )
        return self

    @property
    def console_url(self) -> str:
        """Where people reach the admin, with no slash at the end."""
        return self.public_url or self.local_url

    @property
    def bind(self) -> tuple[str, int]:
        parts = urlsplit(f"//{self.listen}")
        return parts.hostname or "", parts.port or 0

    @property
    def local_url(self) -> str:
        """Where a program on this machine reaches the admin."""
        host, port = self.bind
        loopback = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host)
        return f"http://{loopback}:{port}" if loopback else f"http://{self.listen}"

    @property
    def database(self) -> str:
        if self.database_url:
            return self.database_url.get_secret_value()
        return f"sqlite:///{self._default_database}"

    @property
    def has_database(self) -> bool:
        """False before the first start on the default database, or in the wrong folder."""
        return bool(self.database_url) or self._default_database.exists()

    @property
    def _default_database(self) -> Path:
        return self.data_dir.resolve() / "jobroll.db"

    @property
    def ca_bundle(self) -> Path:
        """The trusted certificate authorities, as written at each start."""
        return self.data_dir.resolve() / "ca-bundle.pem"

    @property
    def sweep_ms(self) -> int:
        return round(self.sweep_seconds * 1000)

    @property
    def lease_ms(self) -> int:
        return round(self.dead_seconds * 1000)


def load_settings(path: Path | None = None, **defaults: Any) -> Settings:
    given = _read(path) if path else {}
    try:
        return Settings(**defaults | given)
    except ValidationError as error:
        where = f"{path} or the" if path else "the"
        raise Invalid(
            f"{explain(error, Settings.model_fields)} Correct it in {where} JOBROLL_* variables."
        ) from None


def _read(path: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise Invalid(f"Cannot read {path}: {error.strerror}. Check --config.") from None
    except UnicodeDecodeError:
        raise Invalid(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise Invalid(
            f"{path} is not valid TOML: {error}. Text needs quotes, and 'single' ones if it has "
            "a backslash."
        ) from None
    # BaseSettings would take a name with a leading underscore as one of its own options.
    return {name.lower().replace("-", "_").lstrip("_"): value for name, value in document.items()}
