"""Admin routes for listing, answering and closing handoffs."""

from typing import Literal

from fastapi import APIRouter, Depends
from sqlalchemy.orm import Session

from app.api.auth import require_admin
from app.api.dependencies import AppServices, Pagination
from app.api.schemas.handoffs import (
    AdminHandoffList,
    AdminHandoffOut,
    HandoffOut,
    HandoffReplyIn,
    HandoffTurn,
)
from app.store import conversations, handoffs
from app.store.live_settings import apply_stored_settings
from app.store.tables import Conversation, Handoff
from app.text_fields import Id

router = APIRouter(
    prefix="/v1/admin/handoffs", tags=["admin"], dependencies=[Depends(require_admin)]
)


@router.get("")
def list_handoffs(
    services: AppServices, page: Pagination, status: Literal["open", "closed"] = "open"
) -> AdminHandoffList:
    with services.database.snapshot() as session:
        rows = handoffs.list_handoffs(session, page.limit, page.offset, is_open=status == "open")
        return AdminHandoffList(
            data=[_describe_handoff(session, handoff) for handoff in rows],
            handoff_enabled=apply_stored_settings(session, services.settings).offers_handoff,
        )


@router.post("/{id}/replies")
def reply_to_handoff(id: Id, body: HandoffReplyIn, services: AppServices) -> AdminHandoffOut:
    """Append a reply with the source `human` to the conversation. Nothing trains on it."""
    live_version = services.version_manager.live_version
    with services.database.write() as session:
        handoff = handoffs.get_handoff(session, id, lock=True)
        handoffs.add_human_reply(
            session, handoff, body.text.strip(), live_version.base, live_version.number
        )
        if body.close:
            handoffs.close_handoff(handoff)
        return _describe_handoff(session, handoff)


@router.post("/{id}/close")
def close_handoff(id: Id, services: AppServices) -> AdminHandoffOut:
    with services.database.write() as session:
        handoff = handoffs.get_handoff(session, id, lock=True)
        handoffs.close_handoff(handoff)
        return _describe_handoff(session, handoff)


def _describe_handoff(session: Session, handoff: Handoff) -> AdminHandoffOut:
    replies = conversations.list_turns(session, handoff.conversation_id, handoffs.RECENT_TURN_COUNT)
    turns = [
        HandoffTurn(
            id=reply.id,
            message=reply.history[-1].content,
            reply=None if handoffs.get_intent(reply) == handoffs.RELAY_INTENT else reply.text,
            source=reply.source,
        )
        for reply in replies
    ]
    return AdminHandoffOut(
        **dict(HandoffOut.model_validate(handoff)),
        user=session.get_one(Conversation, handoff.conversation_id).user,
        question=handoffs.find_question(replies),
        turns=turns,
        webhook_error=handoff.webhook_error,
        webhook_due_at=handoff.webhook_due_at,
    )
