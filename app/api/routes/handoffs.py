"""A user's request for a person."""

from fastapi import APIRouter

from app.api.auth import Caller
from app.api.dependencies import AppServices, ClientNetwork, UserQuery
from app.api.schemas.handoffs import HandoffIn, HandoffOut
from app.errors import ForbiddenError
from app.store import conversations, handoffs
from app.store.live_settings import apply_stored_settings
from app.text_fields import Id

router = APIRouter(prefix="/v1/handoffs", tags=["handoffs"])


@router.post("")
def request_handoff(
    body: HandoffIn, services: AppServices, caller: Caller, network: ClientNetwork
) -> HandoffOut:
    """Ask for a person. While the conversation's handoff is open, this updates it."""
    caller.check_conversation_use(body.conversation_id)
    user = caller.resolve_user(body.user)
    with services.database.read() as session:
        settings = apply_stored_settings(session, services.settings)
        conversations.get_conversation(session, body.conversation_id, user)
    if caller.visitor and not settings.offers_handoff:
        raise ForbiddenError("Handoff is turned off on this server.", code="handoff_disabled")
    # A backend that names no user speaks for all of its users, from one address.
    if caller.visitor or body.user:
        services.rate_limiter.count_handoff(
            user, (network or "unknown") if caller.visitor else None
        )
    with services.database.write() as session:
        handoff = handoffs.open_handoff(
            session,
            body.conversation_id,
            user,
            body.contact,
            body.message,
            has_webhook=settings.handoff_webhook_url is not None,
        )
        return HandoffOut.model_validate(handoff)


@router.get("/{id}")
def read_handoff(
    id: Id, services: AppServices, caller: Caller, user: UserQuery = None
) -> HandoffOut:
    """Poll this: when `answered_at` changes, the conversation has a new reply from a person."""
    with services.database.read() as session:
        handoff = handoffs.get_handoff(session, id, caller.resolve_user(user))
        caller.check_conversation_read(handoff.conversation_id)
        return HandoffOut.model_validate(handoff)


@router.post("/{id}/close")
def close_own_handoff(
    id: Id, services: AppServices, caller: Caller, user: UserQuery = None
) -> HandoffOut:
    """Withdraw the request, or return to the bot."""
    with services.database.write() as session:
        handoff = handoffs.get_handoff(session, id, caller.resolve_user(user), lock=True)
        caller.check_conversation_read(handoff.conversation_id)
        handoffs.close_handoff(handoff)
        return HandoffOut.model_validate(handoff)
