"""Named API keys and the audit log."""

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, Field

from mien.server.dependencies import Context, Limit, Offset
from mien.server.keys import KeyScope, KeyStore

router = APIRouter(prefix="/api", tags=["Keys and audit log"])


class KeyRequest(BaseModel):
    name: str
    scopes: list[KeyScope] = Field(min_length=1, max_length=len(KeyScope))


class KeyResponse(KeyRequest):
    created: str


class NewKeyResponse(KeyResponse):
    key: str = Field(description="The secret to send in x-api-key. It cannot be retrieved again.")


class AuditEntryResponse(BaseModel):
    id: int
    time: str
    actor: str = Field(description='"key NAME", "server key", "command line" or "Python".')
    action: str = Field(description="The route, command or method.")
    people: list[str] = Field(description="The current names of the people concerned, except forgotten ones.")


@router.get("/keys", response_model=list[KeyResponse])
def list_keys(context: Context) -> list[dict[str, Any]]:
    """List the named keys, without their secrets."""
    return [key.to_json() for key in KeyStore(context.gallery.session.database).list_keys()]


@router.post("/keys", status_code=201, response_model=NewKeyResponse)
def create_key(context: Context, body: KeyRequest) -> dict[str, Any]:
    """Create the key `name` with `scopes`."""
    key, secret = KeyStore(context.gallery.session.database).create_key(body.name, body.scopes)
    return key.to_json() | {"key": secret}


@router.delete("/keys", status_code=204)
def revoke_key(context: Context, name: str) -> None:
    """Revoke the key `name`, with immediate effect."""
    KeyStore(context.gallery.session.database).revoke_key(name)


@router.get("/audit", response_model=list[AuditEntryResponse])
def list_audit_entries(context: Context, offset: Offset = 0, limit: Limit = 100) -> list[dict[str, Any]]:
    """List the changes and exports, newest first."""
    with context.gallery.session.database.begin_read() as transaction:
        return [entry.to_json() for entry in transaction.audit_log.get_entries(offset, limit)]
