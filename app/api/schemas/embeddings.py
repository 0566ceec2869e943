"""The request of OpenAI's embeddings API."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field

from app.text_fields import MessageText, Text


def _convert_to_text_list(value: object) -> object:
    if isinstance(value, list) and any(isinstance(item, int | list) for item in value):
        raise ValueError(
            "must be text, since token ids are another tokenizer's. In LangChain, set "
            "check_embedding_ctx_length=False"
        )
    return [value] if isinstance(value, str) else value


class EmbeddingsIn(BaseModel):
    input: Annotated[
        list[MessageText],
        Field(min_length=1, max_length=2048),
        BeforeValidator(_convert_to_text_list),
    ]
    model: Text | None = None
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None
