"""The `serve` command."""

import ipaddress
import os
import socket
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from mien.cli.options import GalleryOption, inject_engine, open_gallery
from mien.cli.output import print_line, print_warning
from mien.engine import Engine
from mien.io.files import get_data_directory
from mien.server.settings import DEFAULT_MAX_REQUESTS, CheckInLiveness, Settings, load_or_create_key

_MIN_RECOMMENDED_KEY_LENGTH = 16

app = typer.Typer()


@app.command("serve")
@inject_engine
def serve_gallery(
    engine: Engine,
    directories: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[DIRECTORY]...", description="Directories to add to the photo library."),
    ] = None,
    port: Annotated[
        int, typer.Option(ge=0, le=65535, description="The port to listen on; 0 takes any free port.")
    ] = 8000,
    host: Annotated[
        str, typer.Option(description="The address to listen on; 0.0.0.0 lets other machines connect.")
    ] = "127.0.0.1",
    allowed_hosts: Annotated[
        list[str] | None,
        typer.Option("--allow-host", description="A host name that clients may use, such as nas.local. Repeatable."),
    ] = None,
    allowed_origins: Annotated[
        list[str] | None, typer.Option("--allow-origin", description="A site whose pages may call the API. Repeatable.")
    ] = None,
    max_requests: Annotated[
        int, typer.Option(ge=1, description="How many requests may be running or queued; more get status 503.")
    ] = DEFAULT_MAX_REQUESTS,
    check_in_liveness: Annotated[
        CheckInLiveness, typer.Option(description="reject lets check-in accept a face whose liveness is undecided.")
    ] = "require",
    camera_config_path: Annotated[
        Path | None, typer.Option("--cameras", metavar="FILE", description="Also watch the cameras in this TOML file.")
    ] = None,
    location: GalleryOption = None,
) -> None:
    """Serve the web page and the HTTP APIs, and keep the photo library current. MIEN_API_KEY sets the key."""
    from mien.cameras.config import load_config
    from mien.cameras.service import CameraService
    from mien.library.library import Library
    from mien.server.app import create_app
    from mien.server.runner import create_listener, get_base_url, run_server

    camera_config = load_config(camera_config_path) if camera_config_path else None
    environment_key = os.environ.get("MIEN_API_KEY")
    key_path = get_data_directory() / "api-key"
    # Redirected output is probably a log, so it includes the key only when the key is new.
    should_print_key = not environment_key and (sys.stdout.isatty() or not key_path.exists())
    with create_listener(host, port) as listener, open_gallery(location, engine, create=True) as gallery:
        settings = Settings(
            key=environment_key or load_or_create_key(key_path),
            hosts=tuple(allowed_hosts or ()),
            origins=tuple(allowed_origins or ()),
            max_requests=max_requests,
            check_in_liveness=check_in_liveness,
        )
        if directories:
            Library(gallery).add_folders(directories)
        _print_security_warnings(settings.key, listener)
        engine.load_or_fit_score_model()  # keeps this cost out of the first request
        camera_service = CameraService(gallery, camera_config) if camera_config else None
        fragment = f"#key={quote(settings.key, safe='')}" if should_print_key else ""
        print_line(f"Open {get_base_url(listener)}/{fragment}")
        print_line(f"The key is in {'MIEN_API_KEY' if environment_key else key_path}. Ctrl-C stops the server.")
        with camera_service or nullcontext():
            run_server(create_app(gallery, settings, camera_service, watch_library=True), listener)


def _print_security_warnings(key: str, listener: socket.socket) -> None:
    """Warn if `key` is short, or if other machines can connect to `listener`."""
    if len(key) < _MIN_RECOMMENDED_KEY_LENGTH:
        print_warning(f"The key is short enough to guess; use {_MIN_RECOMMENDED_KEY_LENGTH} random characters or more.")
    if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
        print_warning(
            "Other machines can connect, and HTTP is unencrypted; outside a trusted network, use a TLS proxy."
        )
