"""The scope that each route requires. A route that is not listed here requires `admin`."""

from typing import Any, NamedTuple

from fastapi.routing import iter_route_contexts
from starlette.routing import Match
from starlette.types import Scope

from mien.server.keys import KeyScope

ROUTES_BY_SCOPE = {
    KeyScope.CHECK_IN: ("POST /api/check-in",),
    # These process the request's own images or templates, and store nothing.
    KeyScope.IDENTIFY: (
        "POST /api/detect",
        "POST /api/identify",
        "POST /api/verify",
        "POST /api/templates",
        "POST /api/score",
        "POST /api/convert",
        "POST /api/enhance",
        "POST /api/restore",
        "POST /api/stereo/analyze",
        "POST /api/stereo/identify",
        "POST /api/v1/detection/detect",
        "POST /api/v1/recognition/recognize",
        "POST /api/v1/recognition/faces/{image_id}/verify",
        "POST /api/v1/recognition/embeddings/recognize",
        "POST /api/v1/recognition/embeddings/faces/{image_id}/verify",
        "POST /api/v1/verification/verify",
        "POST /api/v1/verification/embeddings/verify",
    ),
    KeyScope.READ: (
        "GET /metrics",
        "GET /api/revision",
        "GET /api/people",
        "GET /api/people/portrait",
        "GET /api/faces",
        "GET /api/faces/{face_id}/crop",
        "GET /api/rejections",
        "GET /api/rejections/{rejection_id}/crop",
        "GET /api/cameras",
        "GET /api/cameras/latest",
        "GET /api/cameras/frame",
        "GET /api/cameras/portrait",
        "GET /api/events",
        "GET /api/events/daily",
        "GET /api/events/{visit_id}/frame",
        "GET /api/library",
        "GET /api/library/actions",
        "GET /api/library/status",
        "GET /api/library/export",
        "GET /api/library/export/link",
        "GET /api/library/export/{encoded_query}",
        "GET /api/library/groups",
        "GET /api/library/questions",
        "GET /api/library/people",
        "GET /api/library/faces",
        "GET /api/library/faces/{face_id}/crop",
        "GET /api/library/faces/{face_id}/portrait",
        "GET /api/library/photos",
        "GET /api/library/photos/{photo_id}",
        "GET /api/library/photos/{photo_id}/picture",
        "GET /api/library/photos/{photo_id}/video",
        "GET /api/library/photos/{photo_id}/link",
        "GET /api/v1/recognition/subjects",
        "GET /api/v1/recognition/faces",
        "GET /api/v1/recognition/faces/{image_id}/img",
        "GET /api/v1/static/{key:path}/images/{image_id}",
    ),
}
_SCOPE_BY_ROUTE = {route: key_scope for key_scope, routes in ROUTES_BY_SCOPE.items() for route in routes}


class RouteMatch(NamedTuple):
    """The route that will handle a request. `pattern` is its method and path, as in "GET /api/faces/{face_id}/crop"."""

    pattern: str
    path_parameters: dict[str, Any]

    @property
    def required_scope(self) -> KeyScope:
        """The scope that allows this route. `admin` allows every route."""
        return _SCOPE_BY_ROUTE.get(self.pattern, KeyScope.ADMIN)

    def format_action(self) -> str:
        """Return `pattern` with its ids filled in. Other parameters may hold a name or a key, and stay placeholders."""
        action = self.pattern
        for name, value in self.path_parameters.items():
            if name.endswith("_id"):
                action = action.replace(f"{{{name}}}", str(value))
        return action


def match_route(scope: Scope) -> RouteMatch:
    """Return the first route that matches the ASGI `scope`, as the router will. HEAD counts as GET."""
    method = "GET" if scope["method"] == "HEAD" else scope["method"]
    request_scope = {**scope, "method": method}
    for route in iter_route_contexts(scope["app"].routes):
        match, child_scope = route.matches(request_scope)
        if match is Match.FULL:
            return RouteMatch(f"{method} {route.path}", child_scope["path_params"])
    return RouteMatch(f"{method} (unknown route)", {})
