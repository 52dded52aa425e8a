"""The ASGI application: its routers, middleware and static files."""

import mimetypes
from collections.abc import AsyncGenerator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from fastapi import APIRouter, FastAPI, Security
from fastapi.middleware import Middleware
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse
from fastapi.security import APIKeyHeader
from fastapi.staticfiles import StaticFiles
from prometheus_client import CollectorRegistry

import mien
from mien.cameras.metrics import CameraCollector
from mien.cameras.service import CameraService
from mien.gallery.gallery import Gallery
from mien.library.library import Library
from mien.library.service import LibraryService
from mien.parallel import create_worker_pool
from mien.server.auth import AuthMiddleware
from mien.server.compreface import collection as compreface_collection
from mien.server.compreface import embeddings as compreface_embeddings
from mien.server.compreface import recognition as compreface_recognition
from mien.server.dependencies import AppContext
from mien.server.errors import register_error_handlers
from mien.server.middleware import (
    MetricsMiddleware,
    RequestLimitMiddleware,
    SameOriginMiddleware,
    TrailingSlashMiddleware,
)
from mien.server.routes import (
    access,
    attendance,
    cameras,
    display,
    export,
    images,
    indexing,
    monitoring,
    people,
    recognition,
    review,
    search,
    stereo,
)
from mien.server.schemas import ErrorResponse
from mien.server.settings import API_KEY_HEADER, Settings

_WEB_DIRECTORY = Path(__file__).parent / "web"
# The Windows registry can map these to text/plain, and browsers then refuse the page's modules and styles.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".html": "text/html", ".svg": "image/svg+xml"}
_PROTECTED_ROUTERS = (
    recognition.router,
    people.router,
    images.router,
    stereo.router,
    cameras.router,
    attendance.router,
    access.router,
    monitoring.router,
    review.router,
    search.router,
    export.router,
    indexing.router,
    display.router,
    compreface_recognition.router,
    compreface_collection.router,
    compreface_embeddings.router,
)

_web_router = APIRouter(include_in_schema=False)


def create_app(
    gallery: Gallery, settings: Settings, camera_service: CameraService | None = None, *, watch_library: bool = False
) -> FastAPI:
    """Create the ASGI application.

    Args:
        gallery: The open gallery to serve. The caller closes it.
        settings: The API key, the allowed hosts and origins, and the request limits.
        camera_service: The cameras to report on, if any. The caller starts and stops them.
        watch_library: Whether to index the library's directories in the background, and keep them current.

    Returns:
        An application for any ASGI server that supports the lifespan protocol.
    """
    metrics_registry = CollectorRegistry()
    if camera_service:
        metrics_registry.register(CameraCollector(camera_service))

    @asynccontextmanager
    async def manage_lifespan(_: FastAPI) -> AsyncGenerator[dict[str, object]]:
        with ExitStack() as stack:
            worker_pool = stack.enter_context(create_worker_pool())
            library = Library(gallery)
            library_service = stack.enter_context(LibraryService(library, watch=watch_library))
            yield {"context": AppContext(gallery, library, library_service, settings, worker_pool, metrics_registry)}

    app = FastAPI(
        title="Mien",
        version=mien.__version__,
        docs_url=None,  # FastAPI's documentation pages load their scripts from a CDN
        redoc_url=None,
        redirect_slashes=False,
        lifespan=manage_lifespan,
        responses={"4XX": {"model": ErrorResponse, "description": "Client error"}},
        middleware=_build_middleware(gallery, settings, metrics_registry),
    )
    app.state.cameras = camera_service
    register_error_handlers(app)
    # This dependency only declares the header in the OpenAPI document. `AuthMiddleware` checks it.
    api_key_scheme = Security(APIKeyHeader(name=API_KEY_HEADER, auto_error=False))
    for router in _PROTECTED_ROUTERS:
        app.include_router(router, dependencies=[api_key_scheme])
    app.include_router(monitoring.public_router)
    app.include_router(_web_router)
    for suffix, media_type in _MEDIA_TYPES.items():
        mimetypes.add_type(media_type, suffix)
    app.mount("/page", StaticFiles(directory=_WEB_DIRECTORY))
    return app


def _build_middleware(gallery: Gallery, settings: Settings, metrics_registry: CollectorRegistry) -> list[Middleware]:
    """Return the middleware stack for `gallery` and `settings`, outermost first. Metrics go to `metrics_registry`."""
    return [
        Middleware(MetricsMiddleware, metrics_registry),
        Middleware(SameOriginMiddleware, settings),
        Middleware(
            CORSMiddleware,
            allow_origins=settings.origins,
            allow_methods=["*"],
            allow_headers=[API_KEY_HEADER],
            expose_headers=["Retry-After", people.ACTION_HEADER],
        ),
        Middleware(TrailingSlashMiddleware),  # first, so that the scope is checked for the final path
        Middleware(AuthMiddleware, settings, gallery.session.database),
        Middleware(RequestLimitMiddleware, settings),
    ]


@_web_router.get("/")
async def get_index_page() -> FileResponse:
    return FileResponse(_WEB_DIRECTORY / "index.html")


@_web_router.get("/docs")
async def get_reference_page() -> FileResponse:
    return FileResponse(_WEB_DIRECTORY / "reference.html")
