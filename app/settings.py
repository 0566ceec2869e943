"""Every setting, read from `RAPPORT_*` variables. See docs/reference/configuration.md."""

import re
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    HttpUrl,
    Secret,
    SecretStr,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from app.data_directory import DEFAULT_DATA_DIR
from app.errors import StartupError

_LOOPBACK_NETWORKS = (IPv4Network("127.0.0.0/8"), IPv6Network("::1/128"))
WEBHOOK_SECRET_PREFIX = "whsec_"

BotName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=60)]
DisplayText = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)
]
SuggestedQuestions = Annotated[list[DisplayText], Field(max_length=8)]
HexColor = Annotated[str, StringConstraints(to_lower=True, pattern=r"^#[0-9a-fA-F]{6}$")]
LanguageTag = Annotated[
    str, StringConstraints(to_lower=True, pattern=r"^(auto|[a-zA-Z]{2,3}(-[a-zA-Z0-9]{2,8}){0,2})$")
]
Translations = dict[LanguageTag, dict[str, DisplayText]]  # by language, then by English text


def _normalize_origin(text: str) -> str:
    """Return `text` as a browser serializes it: lowercase, punycode, and no default port."""
    with suppress(ValidationError):
        if match := re.fullmatch(r"(https?://[a-z0-9.-]+(:\d+)?)/", str(HttpUrl(text))):
            return match[1]
    raise ValueError(
        f"{text!r} is not an origin. Write each as https://example.com or http://localhost:3000, "
        "with no path and no wildcard, and put commas between them"
    )


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="RAPPORT_", env_ignore_empty=True, frozen=True)

    # Declared before `model`, whose validator reads them.
    backend_url: HttpUrl | None = None
    backend_model: str | None = None  # None: the only model that the backend lists
    backend_api_key: SecretStr | None = None
    backend_timeout_seconds: float = Field(default=120, gt=0)

    model: str = "HuggingFaceTB/SmolLM2-360M-Instruct"
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    precision: Literal["auto", "bfloat16", "float32", "int8"] = "auto"

    data_dir: Path = DEFAULT_DATA_DIR
    database_url: SecretStr | None = None
    versions_url: str | None = None
    kept_versions: int = Field(default=50, ge=0)
    retention_days: float | None = Field(default=None, gt=0, le=36_500)
    retain_rated: bool = True
    log_format: Literal["text", "json"] = "text"

    admin_key: SecretStr | None = None
    api_key: SecretStr | None = None
    public: bool = False
    allowed_origins: Annotated[tuple[str, ...], NoDecode] = ()
    visitor_signing_key: SecretStr | None = Field(default=None, min_length=16)
    trusted_proxies: Annotated[tuple[IPv4Network | IPv6Network, ...], NoDecode] = _LOOPBACK_NETWORKS
    public_url: HttpUrl | None = None
    visitor_messages_per_minute: int = Field(default=30, ge=0)
    address_messages_per_minute: int = Field(default=300, ge=0)
    visitor_concurrent_replies: int = Field(default=4, ge=0)
    address_concurrent_replies: int = Field(default=32, ge=0)

    bot_name: BotName = "Rapport"
    greeting: DisplayText | None = None  # None: the interface's own, in the visitor's language
    suggested_questions: SuggestedQuestions = []
    accent_color: HexColor | None = None
    language: LanguageTag = "en"
    translations: Translations = {}

    handoff_enabled: bool | None = None  # None: true if there is a webhook
    handoff_webhook_url: Secret[HttpUrl] | None = None
    handoff_webhook_secret: SecretStr | None = None
    visitor_handoffs_per_hour: int = Field(default=5, ge=0)
    address_handoffs_per_hour: int = Field(default=30, ge=0)

    system_prompt: str = "You are a helpful, friendly assistant."
    temperature: float = Field(default=0.7, ge=0, le=2)
    top_p: float = Field(default=1.0, gt=0, le=1)
    max_reply_tokens: int = Field(default=512, ge=1)
    context_tokens: int = Field(default=4096, ge=16)
    beams: int = Field(default=1, ge=1, le=200)
    backward_weight: float = Field(default=0.5, ge=0, le=1)
    rules_file: Path | None = None
    instructions_file: Path | None = None
    passages_file: Path | None = None
    fallback_reply: str = "Sorry, I don't have an answer to that."
    knowledge_only: bool | None = None  # None: true while the knowledge base has a document
    answer_mode: Literal["auto", "excerpt", "generate"] = "auto"

    slots: int = Field(default=64, ge=1)
    queue_size: int = Field(default=128, ge=0)
    kv_cache_mb: int = Field(default=2048, ge=0)
    prefix_cache_mb: int | None = Field(default=None, ge=0)

    vllm_url: HttpUrl | None = None
    vllm_key: SecretStr | None = None
    vllm_adapters_dir: Path | None = None

    round_interval_seconds: float = Field(default=300, ge=0)
    round_min_ratings: int = Field(default=20, ge=1)

    baseline: Literal["mean", "learned", "leave_one_out"] = "learned"
    max_drift: float = Field(default=7.8, gt=0)
    reward_encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    discriminator_weight: float = Field(default=0.25, ge=0, le=1)
    abuse_model: str = "unitary/toxic-bert"
    calm_reply: str = "I'd like to help, so let's keep this friendly. What can I do for you?"
    crisis_reply: str = (
        "I'm sorry you're going through this, and your safety matters. If you or someone else is "
        "in danger, please call your local emergency number now. You can also find a free, "
        "confidential helpline at https://findahelpline.com."
    )
    moderation_encoder: Literal["auto", "none"] = "auto"
    signal_weight: float = Field(default=0.2, ge=0, le=1)
    cases_file: Path | None = None
    require_approval: bool = False
    canary_share: float = Field(default=0.25, ge=0, le=0.5)
    control_share: float = Field(default=0.0, ge=0, le=0.5)

    open_webui_url: HttpUrl | None = None
    open_webui_key: SecretStr | None = None

    @field_validator("model")
    @classmethod
    def _name_backend_model(cls, model: str, info: ValidationInfo) -> str:
        """Return the name of the deployment. A backend's model replaces the local one."""
        if info.data.get("backend_url"):
            return f"backend:{info.data.get('backend_model') or 'default'}"
        return model

    @field_validator("backend_model")
    @classmethod
    def _require_backend_url(cls, model: str | None, info: ValidationInfo) -> str | None:
        if model and not info.data.get("backend_url"):
            raise ValueError("it needs RAPPORT_BACKEND_URL")
        return model

    @field_validator("vllm_url")
    @classmethod
    def _reject_second_backend(cls, url: HttpUrl | None, info: ValidationInfo) -> HttpUrl | None:
        if url and info.data.get("backend_url"):
            raise ValueError("it can't be combined with RAPPORT_BACKEND_URL")
        return url

    @field_validator("backend_api_key", "vllm_key")
    @classmethod
    def _check_header_value(cls, key: SecretStr | None) -> SecretStr | None:
        # httpx's error for an invalid header quotes the value.
        if key and not re.fullmatch(r"[!-~]+", key.get_secret_value()):
            raise ValueError("a key has only printable ASCII characters, and no spaces")
        return key

    @field_validator("handoff_webhook_secret")
    @classmethod
    def _check_webhook_secret(cls, secret: SecretStr | None) -> SecretStr | None:
        base64_pattern = "([A-Za-z0-9+/]{4}){8,}([A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?"
        pattern = WEBHOOK_SECRET_PREFIX + base64_pattern
        if secret and not re.fullmatch(pattern, secret.get_secret_value()):
            raise ValueError("expected whsec_ followed by at least 24 bytes in base64")
        return secret

    @field_validator("data_dir")
    @classmethod
    def _resolve_data_dir(cls, path: Path) -> Path:
        return path.expanduser().absolute()

    @field_validator("allowed_origins", mode="before")
    @classmethod
    def _parse_origins(cls, value: str | tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        entries = value.replace(",", " ").split() if isinstance(value, str) else value
        origins = tuple(map(_normalize_origin, entries))
        # Any client but a browser can forge the Origin header, so it does not authenticate.
        if origins and not info.data.get("public"):
            raise ValueError(
                "listing a site lets anyone chat as a visitor, so it needs RAPPORT_PUBLIC=true"
            )
        return origins

    @field_validator("trusted_proxies", mode="before")
    @classmethod
    def _parse_networks(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        entries = [] if value == "none" else value.replace(",", " ").split()
        return tuple(ip_network(entry, strict=False) for entry in entries)

    @property
    def local_only(self) -> bool:
        return self.api_key is None and not self.public

    @property
    def offers_handoff(self) -> bool:
        if self.handoff_enabled is None:
            return self.handoff_webhook_url is not None
        return self.handoff_enabled

    @classmethod
    def from_environment(cls) -> Self:
        try:
            return cls()
        except SettingsError as error:
            field_name = str(error).split('"')[1]
            raise StartupError(f"Change RAPPORT_{field_name.upper()}: expected JSON.") from None
        except ValidationError as error:
            first_error = error.errors()[0]
            name = f"RAPPORT_{str(first_error['loc'][0]).upper()}"
            reason = first_error["msg"].removeprefix("Value error, ")
            raise StartupError(f"Change {name}: {reason}.") from None  # `error` quotes the value
