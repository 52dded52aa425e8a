"""The health check and the Prometheus metrics."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from mien.server.dependencies import Context

router = APIRouter(tags=["Monitoring"])
public_router = APIRouter(tags=["Monitoring"])


@public_router.get("/health")
async def get_health() -> dict[str, str]:
    """Respond immediately, even while every worker is busy. It needs no key."""
    return {"status": "ok"}


@router.get("/metrics", response_class=Response)
def get_metrics(context: Context) -> Response:
    """Return request counts, request durations and process memory, in Prometheus's text format."""
    return Response(generate_latest(context.metrics_registry), media_type=CONTENT_TYPE_LATEST)
