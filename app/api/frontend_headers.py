"""Headers for a frontend, such as Open WebUI, that can't add fields to its request bodies."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Header

from app.text_fields import Id, UserName


@dataclass(frozen=True)
class _FrontendHeaderValues:
    user: UserName | None
    message_id: Id | None
    task: str | None


async def _read_headers(
    x_rapport_user: Annotated[UserName | None, Header()] = None,
    x_rapport_message_id: Annotated[Id | None, Header()] = None,
    x_rapport_task: Annotated[str | None, Header()] = None,
) -> _FrontendHeaderValues:
    return _FrontendHeaderValues(
        user=x_rapport_user or None, message_id=x_rapport_message_id or None, task=x_rapport_task
    )


FrontendHeaders = Annotated[_FrontendHeaderValues, Depends(_read_headers)]
