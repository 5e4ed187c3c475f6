"""The server's own health and metrics."""

from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from casework.http.callers import Calling
from casework.http.problems import HEADERS
from casework.http.routing import READ, Routes
from casework.upkeep.metrics import CONTENT_TYPE, render

routes = Routes("server", prefix="")


@dataclass(frozen=True)
class Healthy:
    status: str = "ok"


@routes.get("/healthz", None)
async def health(request: Request) -> Healthy:
    """503 while the store cannot be written."""
    if not await request.app.state.health.is_good():
        raise HTTPException(503, "the store cannot be written")
    return Healthy()


@routes.get(
    "/metrics", READ, response_class=Response, responses={200: {"content": {"text/plain": {}}}}
)
async def metrics(call: Calling) -> Response:
    """The tenant's figures, for Prometheus."""
    return Response(await render(call.app._session), headers=HEADERS, media_type=CONTENT_TYPE)
