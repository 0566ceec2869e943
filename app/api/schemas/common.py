"""Request fields that several routes share, with their limits."""

from pydantic import BaseModel, ConfigDict, Field

from app.api.identity import Identity
from app.errors import ForbiddenError
from app.settings import Settings
from app.text_fields import UserName
from model.types import SamplingParams

MAX_INT32 = 2**31 - 1
# A model's generation_config supplies these, unless the request or the settings do.
_MODEL_DEFAULT_FIELDS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


class RequestBody(BaseModel):
    """Rejects unknown fields, so that a misspelled `learn` is not silently ignored."""

    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


class SamplingFields(RequestBody):
    max_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    top_k: int | None = Field(default=None, ge=-1, le=MAX_INT32)  # -1 and 0 keep every token
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**64)

    def build_sampling_params(self, settings: Settings, caller: Identity) -> SamplingParams:
        """Return the fields with defaults from `settings`. Raise if a visitor has set any."""
        for name in SamplingFields.model_fields:
            if caller.visitor and getattr(self, name) is not None:
                raise ForbiddenError(f"{name}: a visitor can't change sampling.", name)
        unset_fields = tuple(
            name
            for name in _MODEL_DEFAULT_FIELDS
            if getattr(self, name, None) is None and name not in settings.model_fields_set
        )
        return SamplingParams(
            max_tokens=min(self.max_tokens or MAX_INT32, settings.max_reply_tokens),
            temperature=settings.temperature if self.temperature is None else self.temperature,
            top_p=settings.top_p if self.top_p is None else self.top_p,
            top_k=max(self.top_k or 0, 0),
            seed=self.seed,
            unset_fields=unset_fields,
        )


class TurnFields(SamplingFields):
    """The fields of both chat routes, other than the messages."""

    user: UserName | None = None
    learn: bool = True
    knowledge: bool = True
    version: int | None = Field(default=None, ge=0, le=MAX_INT32)

    def get_knowledge_flag(self, caller: Identity) -> bool:
        """Return `knowledge`. Raise if it is false and `caller` is a visitor."""
        if caller.visitor and not self.knowledge:
            raise ForbiddenError("knowledge: a visitor can't turn off knowledge.", "knowledge")
        return self.knowledge

    def get_requested_version(self, caller: Identity) -> int | None:
        """Return `version`. Raise if it is set and `caller` is not an admin."""
        if self.version is not None and not caller.is_admin:
            raise ForbiddenError("version: selecting a version requires the admin key.", "version")
        return self.version
