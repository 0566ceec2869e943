"""OpenAI's embeddings API, on the sentence encoder."""

import asyncio
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from app.api.auth import Caller
from app.api.dependencies import AppServices
from app.api.schemas.embeddings import EmbeddingsIn
from app.api.schemas.openai_response import MODEL_ID
from app.errors import ForbiddenError, NotFoundError, RequestError, UnavailableError
from model.errors import PromptTooLongError, UnusableModelError
from model.text.encoder import load_encoder
from model.types import Floats

router = APIRouter(prefix="/v1", tags=["openai"])

# The encoder runs one batch at a time, so more threads would only wait, and starve other routes.
_executor = ThreadPoolExecutor(1, "embeddings")


@router.post("/embeddings")
async def create_embeddings(body: EmbeddingsIn, services: AppServices, caller: Caller) -> Response:
    if caller.visitor:
        raise ForbiddenError("A visitor can't compute embeddings.", "input")
    # Not the knowledge base's encoder, which changes with its language: clients store the vectors.
    encoder_name = services.settings.reward_encoder
    if encoder_name == "none":
        message = "model: there is no embedding model, since RAPPORT_REWARD_ENCODER is none."
        raise NotFoundError(message, "model", "model_not_found")
    if body.model and body.model not in (MODEL_ID, encoder_name):
        message = f'model: this server embeds only with "{MODEL_ID}", which is {encoder_name}.'
        raise NotFoundError(message, "model", "model_not_found")
    return await asyncio.wrap_future(_executor.submit(_build_response, body, encoder_name))


def _build_response(body: EmbeddingsIn, encoder_name: str) -> Response:
    try:
        encoder = load_encoder(encoder_name)
        vectors, token_count = encoder.encode_untruncated(body.input, pooling=encoder.pooling)
    except UnusableModelError as error:
        raise UnavailableError(f"{error}.") from error
    except PromptTooLongError as error:
        message = f"input: a text has {error.token_count} tokens, and the limit is {error.limit}."
        raise RequestError(message, "input", "context_length_exceeded") from error
    if body.dimensions not in (None, vectors.shape[1]):
        raise RequestError(f"dimensions: this model has {vectors.shape[1]}.", "dimensions")
    data = [
        {"object": "embedding", "index": index, "embedding": _format_vector(vector, body)}
        for index, vector in enumerate(vectors)
    ]
    usage = {"prompt_tokens": token_count, "total_tokens": token_count}
    return JSONResponse({"object": "list", "data": data, "model": encoder_name, "usage": usage})


def _format_vector(vector: Floats, body: EmbeddingsIn) -> object:
    if body.encoding_format == "base64":
        return b64encode(vector.astype("<f4").tobytes()).decode()
    return vector.tolist()
