"""What the routes share: the application context, the worker pool, and common parameters."""

import asyncio
import contextvars
import functools
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Annotated, Any, cast

from fastapi import Depends, Form, Query, Request, UploadFile
from prometheus_client import CollectorRegistry

from mien.engine import Engine
from mien.gallery.gallery import Gallery
from mien.io.images import LazyImage
from mien.library.library import Library
from mien.library.service import LibraryService
from mien.server.settings import Settings

FalseMatchRate = Annotated[float, Query(ge=1e-12, lt=1, description="The fraction of strangers that may be matched.")]
FaceIndex = Annotated[
    int | None, Form(ge=0, description="An index, from 0, into the faces that identify lists. Default: the main face.")
]
Offset = Annotated[int, Query(ge=0, lt=2**31)]
Limit = Annotated[int, Query(ge=1, le=1000)]


@dataclass(frozen=True)
class AppContext:
    """The objects that live as long as the application."""

    gallery: Gallery
    library: Library
    library_service: LibraryService
    settings: Settings
    worker_pool: Executor
    metrics_registry: CollectorRegistry

    @property
    def engine(self) -> Engine:
        return self.gallery.engine


async def _get_context(request: Request) -> AppContext:
    return cast(AppContext, request.state.context)


Context = Annotated[AppContext, Depends(_get_context)]


def run_in_worker[Result](endpoint: Callable[..., Result]) -> Callable[..., Awaitable[Result]]:
    """Make `endpoint` run in the worker pool, which limits concurrent image decoding to the CPU count.

    `endpoint` must have a `Context` parameter.
    """

    @functools.wraps(endpoint)
    async def submit_call(**arguments: Any) -> Result:
        context = next(value for value in arguments.values() if isinstance(value, AppContext))
        request_context = contextvars.copy_context()  # holds the key and the audit log's operation
        future = context.worker_pool.submit(lambda: request_context.run(endpoint, **arguments))
        return await asyncio.wrap_future(future)

    return submit_call


def read_upload(upload: UploadFile, label: str = "The image") -> LazyImage:
    """Return the image in `upload`. Errors about its faces refer to it as `label`.

    The content is passed on as bytes, so nothing that a client sends is interpreted as a path or a URL.
    """
    image = LazyImage(upload.file.read())
    image.label = label
    return image
