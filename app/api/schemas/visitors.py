"""The response body of POST /v1/visitors."""

from pydantic import BaseModel


class VisitorOut(BaseModel):
    user: str
    token: str
