"""What every route has in common: its token and scope, strict JSON, and the Idempotency-Key.

@routes.post("/tasks/{id}/claim", DECIDE)
async def claim(caller: Authenticated, id: str) -> Task:
    return await caller.app.tasks.claim(id, caller.actor)
"""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial, wraps
from typing import Any, TypeVar
from urllib.parse import unquote

from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match
from starlette.types import Scope

from casework.access.records import TokenScope
from casework.erasure.responses import Kind
from casework.http import callers, idempotency, problems
from casework.http.answers import Presenter
from casework.http.callers import Caller
from casework.inbox import content

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])

READ, START, DECIDE = TokenScope.READ, TokenScope.START, TokenScope.DECIDE
OPERATE, AUTHOR, ERASE = TokenScope.OPERATE, TokenScope.AUTHOR, TokenScope.ERASE

_PROBLEM = {
    "description": "A problem",
    "content": {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
}


class _JsonRequest(Request):
    """A body is JSON whatever its type is said to be, as with `curl -d`."""

    def __init__(self, request: Request, body: bytes) -> None:
        super().__init__(dict(request.scope))
        MutableHeaders(scope=self.scope)["content-type"] = "application/json"
        self._text = body
        self._value = content.parse(body, "the body", exact=True) if body else None

    async def body(self) -> bytes:
        return self._text

    async def json(self) -> Any:
        return self._value


class _Route(APIRoute):
    #: Whether it needs a token, and the scope that the token must have before the route is run.
    guarded: bool
    needs: TokenScope | None

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        """A name may hold a slash, written %2F. The server's `path` has lost the difference."""
        raw = scope.get("raw_path") or b""
        if b"%2f" not in raw.lower():
            return super().matches(scope)
        parts = (unquote(part).replace("%", "%25") for part in raw.split(b"/"))
        path = "/".join(part.replace("/", "%2F") for part in parts)
        match, child = super().matches({**scope, "path": path})
        if match is not Match.NONE:
            child["path_params"] |= {
                name: unquote(child["path_params"][name]) for name in self.param_convertors
            }
        return match, child

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guard(request: Request) -> Response:
            if self.guarded:
                token = await callers.authenticate(request)
                app = callers.served_app(request).for_tenant(token.tenant)
                request.scope[callers.SCOPE_KEY] = caller = Caller(app, token, request)
                if self.needs:
                    caller.require(self.needs)
            try:
                if self.body_field:
                    return await handle(_JsonRequest(request, await request.body()))
                return await handle(request)
            finally:  # a cycle would leave each request to the collector
                request.scope.pop(callers.SCOPE_KEY, None)

        return guard


class Routes:
    """The routes of one subject. `about` is the kind of thing that `{id}` names, if erasable."""

    def __init__(self, tag: str, about: Kind | None = None, *, prefix: str = "/v1") -> None:
        self._tag, self._about, self._prefix = tag, about, prefix
        self.all: list[APIRoute] = []
        self.get, self.post = partial(self._add, "GET"), partial(self._add, "POST")
        self.put, self.delete = partial(self._add, "PUT"), partial(self._add, "DELETE")

    def _add(
        self,
        method: str,
        path: str,
        needs: TokenScope | None,
        *,
        named: str | None = None,
        status: int = 200,
        opaque_body: bool = False,
        described: dict[str, Any] | None = None,
        responses: dict[int | str, dict[str, Any]] | None = None,
        **options: Any,
    ) -> Callable[[Endpoint], Endpoint]:
        """A route needs a token if it takes `caller`. With no `needs`, it checks the scope.

        Its `operationId` is the tag and the function's name, as in the library, unless `named`.
        """

        def register(endpoint: Endpoint) -> Endpoint:
            signature = inspect.signature(endpoint)
            guarded, gives = "caller" in signature.parameters, signature.return_annotation
            security = [{"token": [str(needs or START)]}] if guarded else []
            description: dict[str, Any] = {"security": security}
            handler: Callable[..., Any] = endpoint
            if gives is not Response and not inspect.isasyncgenfunction(endpoint):
                keyed = (needs or START) if method == "POST" and guarded else None
                presenter = Presenter(gives, status, self._about, opaque_body)
                options["response_model"] = presenter.model
                handler = _answering(endpoint, presenter, keyed)
                if keyed:
                    description["parameters"] = [idempotency.PARAMETER]
            route = _Route(
                self._prefix + path,
                handler,
                methods=[method],
                status_code=status,
                tags=[self._tag],
                operation_id=named or f"{self._tag}_{endpoint.__name__.rstrip('_')}",
                responses={"4XX": _PROBLEM, "5XX": _PROBLEM, **(responses or {})},
                openapi_extra={**description, **(described or {})},
                **options,
            )
            route.guarded, route.needs = guarded, needs
            self.all.append(route)
            return endpoint

        return register


def _answering(
    endpoint: Callable[..., Awaitable[Any]], presenter: Presenter, keyed: TokenScope | None
) -> Callable[..., Awaitable[Response]]:
    """`keyed` is the scope with which a caller may use an Idempotency-Key."""

    @wraps(endpoint)
    async def answer(**arguments: Any) -> Response:
        caller = None
        if request := arguments.get("caller"):
            arguments["caller"] = caller = request.scope[callers.SCOPE_KEY]
        if caller and keyed in caller.token.scopes and (key := idempotency.key_of(caller.request)):
            return await idempotency.answer(caller, key, lambda: endpoint(**arguments), presenter)
        return presenter.respond(presenter.saved(await endpoint(**arguments)))

    # FastAPI hands over the request for nothing, where a dependency would be solved each time.
    signature = inspect.signature(endpoint)
    vars(answer)["__signature__"] = signature.replace(
        parameters=[
            each.replace(annotation=Request) if name == "caller" else each
            for name, each in signature.parameters.items()
        ]
    )
    return answer
