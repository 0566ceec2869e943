"""Chooses the knowledge base's encoder, and converts embeddings to and from their stored form."""

from collections.abc import Sequence

import numpy as np

from app.settings import Settings
from app.store.knowledge import ItemRow
from app.store.knowledge_documents import NewItem
from model.policies.selector.encoders import ENGLISH_ENCODER, SearchEncoder, choose_encoder_name
from model.policies.selector.types import Item, ItemKind
from model.types import Floats

EMBEDDING_BATCH_SIZE = 256  # items
LANGUAGE_SAMPLE_SIZE = 1000  # items

_STORED_DTYPE = np.dtype("<f2")


def get_configured_encoder_name(settings: Settings) -> str | None:
    """Return the operator's encoder, or None if it is to be chosen from the knowledge's text."""
    return None if settings.reward_encoder == ENGLISH_ENCODER else settings.reward_encoder


def detect_encoder_name(rows: Sequence[ItemRow | NewItem]) -> str:
    return choose_encoder_name("\n".join([*row.questions, row.title, row.text]) for row in rows)


def build_item(row: ItemRow | NewItem) -> Item:
    kind: ItemKind = "passage" if row.kind == "passage" else "answer"
    return Item(row.id, kind, row.text, row.title, tuple(row.questions))


def compute_embeddings(encoder: SearchEncoder, rows: Sequence[ItemRow | NewItem]) -> list[bytes]:
    """Return the stored form of each row's embeddings."""
    return list(map(pack_embeddings, encoder.embed_items([build_item(row) for row in rows])))


def embed_rows(encoder: SearchEncoder, rows: Sequence[ItemRow]) -> list[ItemRow]:
    """Return `rows` with embeddings from `encoder`."""
    return [
        row._replace(encoder_name=encoder.name, embeddings=embeddings)
        for row, embeddings in zip(rows, compute_embeddings(encoder, rows), strict=True)
    ]


def pack_embeddings(embeddings: Floats) -> bytes:
    return embeddings.astype(_STORED_DTYPE).tobytes()


def unpack_embeddings(row: ItemRow) -> Floats | None:
    """Return the embeddings of `row`, [1 + question, dimension], or None if it has none."""
    if row.embeddings is None:
        return None
    values = np.frombuffer(row.embeddings, _STORED_DTYPE).astype(np.float32)
    return values.reshape(1 + len(row.questions), -1)
