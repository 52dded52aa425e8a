"""The `keys` and `audit` commands."""

from typing import Annotated

import typer

from mien.cli.groups import keys_app
from mien.cli.options import GalleryOption, JsonOption, open_gallery
from mien.cli.output import ResultPrinter, print_line, print_warning
from mien.server.keys import KeyScope, KeyStore

app = typer.Typer()
KeyNameArgument = Annotated[str, typer.Argument(description="The key's name, such as lobby-kiosk.")]


@keys_app.command("create")
def create_key(
    name: KeyNameArgument,
    scopes: Annotated[list[KeyScope], typer.Option("--scope", description="What the key may do. Repeatable.")],
    location: GalleryOption = None,
) -> None:
    """Create a key, and print it. It cannot be shown again."""
    with open_gallery(location, create=True) as gallery:
        _, secret = KeyStore(gallery.session.database).create_key(name, scopes)
    print_line(secret)


@keys_app.command("list")
def list_keys(location: GalleryOption = None, as_json: JsonOption = False) -> None:
    """List the named keys, with their scopes and creation times."""
    with open_gallery(location) as gallery:
        keys = KeyStore(gallery.session.database).list_keys()
    print_result = ResultPrinter(as_json)
    for key in keys:
        line = f"{key.name}\t{', '.join(key.scopes)}\t{key.creation_time.astimezone():%Y-%m-%d %H:%M:%S}"
        print_result(key.to_json(), line)
    if not keys:
        print_warning("There are no named keys; `mien keys create` adds one.")


@keys_app.command("revoke")
def revoke_key(name: KeyNameArgument, location: GalleryOption = None) -> None:
    """Revoke a key. A running server refuses it from the next request on."""
    with open_gallery(location) as gallery:
        KeyStore(gallery.session.database).revoke_key(name)
    print_line(f"Revoked the key {name}.")


@app.command("audit")
def list_audit_entries(
    limit: Annotated[int | None, typer.Option(ge=1, description="Show at most this many entries.")] = None,
    location: GalleryOption = None,
    as_json: JsonOption = False,
) -> None:
    """List who changed or exported what, and when, newest first."""
    with open_gallery(location) as gallery, gallery.session.database.begin_read() as transaction:
        entries = transaction.audit_log.get_entries(limit=limit)
    print_result = ResultPrinter(as_json)
    for entry in entries:
        fields = [f"{entry.time.astimezone():%Y-%m-%d %H:%M:%S}", entry.actor, entry.action, ", ".join(entry.people)]
        print_result(entry.to_json(), "\t".join(fields).rstrip())
    if not entries:
        print_warning("The audit log is empty.")
