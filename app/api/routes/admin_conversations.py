"""Admin routes that read all users' conversations."""

from typing import Literal

from fastapi import APIRouter, Depends

from app.api.auth import require_admin
from app.api.dependencies import AppServices, Pagination
from app.api.search_parameters import INDEXING_SECONDS, SearchQuery
from app.store import search
from app.store.conversation_search import (
    ConversationFilters,
    ConversationPage,
    search_conversations,
)
from app.store.tables import ReplySource
from app.store.transcripts import Transcript, get_transcript
from app.text_fields import Id

router = APIRouter(prefix="/v1/admin", tags=["admin"], dependencies=[Depends(require_admin)])


@router.get("/conversations")
def list_all_conversations(
    services: AppServices,
    page: Pagination,
    search_text: SearchQuery = "",
    source: ReplySource | None = None,
    thumb: Literal["up", "down"] | None = None,
    item_id: Id | None = None,
) -> ConversationPage:
    """List conversations, each by its last reply that matches all filters, newest first."""
    filters = ConversationFilters(search_text.strip(), source, thumb, item_id)
    if filters.search or item_id:
        search.index_pending_replies(services.database, INDEXING_SECONDS)
    with services.database.snapshot() as session:
        return search_conversations(session, filters, page.limit, page.offset)


@router.get("/conversations/{id:path}")
def get_conversation_transcript(id: str, services: AppServices) -> Transcript:
    """`id` is that of a conversation, or of any reply."""
    with services.database.snapshot() as session:
        return get_transcript(session, id)
