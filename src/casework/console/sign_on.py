"""Logging in through an OpenID Connect provider: the code flow with PKCE, done by Authlib."""

import hmac
import logging
from urllib.parse import parse_qsl, urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from casework.access.sign_on import SingleSignOn, rights
from casework.api.app import App
from casework.clock import to_datetime
from casework.console import login
from casework.console.rendering import set_cookie
from casework.errors import Invalid
from casework.extras import needs

logger = logging.getLogger("casework.http")

_FLOW_COOKIE = "casework_sign_on"
_TIMEOUT_SECONDS = 10


def routes(settings: SingleSignOn) -> list[Route]:
    with needs("sso", "single sign-on"):
        from authlib.integrations.starlette_client import OAuth

    provider = OAuth().register(
        "provider",
        client_id=settings.client_id,
        client_secret=settings.client_secret,
        server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={
            "scope": " ".join(["openid", *settings.request]),
            "code_challenge_method": "S256",
            "timeout": _TIMEOUT_SECONDS,
        },
    )
    callback = f"{settings.console_url.rstrip('/')}/login/callback"
    expected = {
        "iss": {"essential": True, "value": settings.issuer},
        "aud": {"essential": True, "value": settings.client_id},
    }

    async def begin(request: Request) -> Response:
        try:
            flow = await provider.create_authorization_url(callback)
        except Exception as error:
            return _failed(request, error)
        response = RedirectResponse(flow.pop("url"), 303)
        flow["next"] = request.query_params.get("next", "")[:2000]
        set_cookie(request, response, _FLOW_COOKIE, urlencode(flow, errors="replace"))
        return response

    async def finish(request: Request) -> Response:
        flow, answer = dict(parse_qsl(request.cookies.get(_FLOW_COOKIE, ""))), request.query_params
        if "code" not in answer:
            return login.form(request, 403, "The provider did not let you in.")
        state = answer.get("state", "").encode(errors="replace")
        if not (state and hmac.compare_digest(state, flow.get("state", "").encode())):
            return login.form(request, 403, "That login did not begin here. Please try again.")
        try:
            granted = await provider.fetch_access_token(
                callback, code=answer["code"], code_verifier=flow["code_verifier"]
            )
            claims = await provider.parse_id_token(granted, flow["nonce"], expected)
        except Exception as error:
            return _failed(request, error)
        app: App = request.app.state.casework
        try:
            token = rights(settings, claims, app.tenant, to_datetime(app._core.clock()))
        except Invalid as refusal:
            return login.form(request, 403, f"You cannot log in: {refusal}.")
        response = await login.admit(request, token, flow.get("next", ""))
        set_cookie(request, response, _FLOW_COOKIE, None)
        return response

    return [Route("/login/sso", begin), Route("/login/callback", finish)]


def _failed(request: Request, error: Exception) -> Response:
    # Its message is left out, since it can quote the provider's tokens.
    logger.warning(
        "single sign-on failed: %s %s", type(error).__name__, getattr(error, "error", "")
    )
    return login.form(request, 502, "The provider could not be reached, or its answer was refused.")
