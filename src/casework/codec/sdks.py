"""What the errors of HTTP clients hold: responses, requests and headers, without credentials.

Each is stored as plain data under the name of its class, and made again as the client's own type.
"""

import importlib
import io
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, cast

from casework.codec.secrets import masked
from casework.codec.shapes import label
from casework.errors import Invalid

MAX_BODY_BYTES = 512 * 1024

_CLIENTS = {"aiohttp", "botocore", "httpx", "httpx2", "requests", "urllib3"}
# By the name's end, so that a limit such as `x-ratelimit-remaining-tokens` stays.
_CREDENTIAL = re.compile(
    r"(auth|authorization|authentication-info|cookie2?|credentials?|jwt|password|secret|signature"
    r"|session([-_]?id)?|token|(access|api|auth|private|secret|subscription)[-_]?key)$",
    re.IGNORECASE,
)
# A request's credentials can go by any name.
_OF_A_REQUEST = {"accept", "content-type", "host", "idempotency-key", "user-agent"}

Pairs = list[list[str]]


class _Part(NamedTuple):
    #: Where the class is imported from. These are the only modules that a rebuild imports.
    module: str
    describe: Callable[[Any], Any]
    #: Takes the module and the description.
    build: Callable[[Any, Any], Any]


def describe(value: Any) -> tuple[str, Any] | None:
    """The kind and the plain data of a client's object. Reads nothing from the network."""
    for cls in type(value).__mro__:
        if (kind := f"{_package(cls)}.{cls.__name__}") in _PARTS:
            return kind, _PARTS[kind].describe(value)
    return None


def build(kind: str, data: Any, row: str) -> Any:
    try:
        part = _PARTS[kind]
        return part.build(importlib.import_module(part.module), data)
    except Exception as error:
        raise Invalid(f"{row} holds a {kind}, which cannot be made here: {error}") from None


def cleaned(error: BaseException, value: Any) -> Any:
    """One of the error's arguments or attributes, without the credentials in its plain data."""
    packages = {_package(cls) for cls in type(error).__mro__}
    if type(value) is str and packages & _CLIENTS:
        return masked(value) if any(value is each for each in error.args) else value
    if isinstance(value, dict) and packages & {"botocore", "stripe"}:
        is_headers = value is vars(error).get("headers")
        return _safe_dict(value) if is_headers else _plain(value)
    if type(value) is tuple and value and _package(type(value[0])) == "aiohttp":
        return ()  # the responses that redirected, whose text would show their cookies
    return value


def complete(error: BaseException) -> None:
    """urllib's error is a file too. Without one, asking for any attribute it lacks fails."""
    if any(label(cls) == "urllib.error:HTTPError" for cls in type(error).__mro__):
        from urllib.response import addbase

        addbase.__init__(cast(addbase, error), io.BytesIO())


def _package(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: _safe_dict(item) if key == "HTTPHeaders" else _plain(item)
            for key, item in value.items()
        }
    return [_plain(item) for item in value] if type(value) is list else value


def _safe(headers: Iterable[tuple[Any, Any]]) -> Pairs:
    pairs = ((_text(name), _text(value)) for name, value in headers)
    kept = (pair for pair in pairs if not _CREDENTIAL.search(pair[0]))
    # A workflow may need the id in a `Location`, and no error shows its headers.
    return [[name, masked(value, paths=False)] for name, value in kept]


def _safe_dict(headers: Mapping[Any, Any]) -> dict[str, str]:
    return {pair[0]: pair[1] for pair in _safe(headers.items())}


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _headers(headers: Any) -> Pairs:
    return _safe(headers.multi_items() if hasattr(headers, "multi_items") else headers.items())


def _request(request: Any) -> dict[str, Any]:
    headers = [pair for pair in _headers(request.headers or {}) if pair[0].lower() in _OF_A_REQUEST]
    return {"method": request.method, "url": masked(str(request.url)), "headers": headers}


def _response(response: Any, request: Any, reason: Any) -> dict[str, Any]:
    return {
        "status": int(response.status_code),
        "reason": reason and _text(reason),
        "headers": _headers(response.headers),
        # Not `content`, which would read a streamed body.
        "body": (vars(response).get("_content") or b"")[:MAX_BODY_BYTES],
        "encoding": response.encoding,
        "request": request and _request(request),
    }


def _httpx_headers(httpx: Any, pairs: Pairs) -> Any:
    return httpx.Headers([(name, value) for name, value in pairs], encoding="utf-8")


def _httpx_request(httpx: Any, data: Any) -> Any:
    return httpx.Request(
        data["method"], data["url"], headers=_httpx_headers(httpx, data["headers"])
    )


def _httpx_response(httpx: Any, data: Any) -> Any:
    response = httpx.Response(
        data["status"],
        content=data["body"],
        request=data["request"] and _httpx_request(httpx, data["request"]),
        extensions={"reason_phrase": data["reason"].encode()},
    )
    # Afterwards, or a body that came compressed would be decompressed again.
    response.headers = _httpx_headers(httpx, data["headers"])
    response.encoding = data["encoding"]
    return response


def _requests_request(requests: Any, data: Any) -> Any:
    request = requests.PreparedRequest()
    request.method, request.url = data["method"], data["url"]
    request.headers = requests.structures.CaseInsensitiveDict(data["headers"])
    return request


def _requests_response(requests: Any, data: Any) -> Any:
    response = requests.Response()
    response.status_code, response.reason = data["status"], data["reason"]
    response.url, response.encoding = data["url"], data["encoding"]
    response._content, response._content_consumed = data["body"], True
    response.headers.update(data["headers"])
    response.request = data["request"] and _requests_request(requests, data["request"])
    return response


def _multidict(multidict: Any, pairs: Pairs) -> Any:
    return multidict.CIMultiDictProxy(multidict.CIMultiDict(pairs))


def _aiohttp_request(aiohttp: Any, data: Any) -> Any:
    url = importlib.import_module("yarl").URL(data["url"])
    headers = _multidict(importlib.import_module("multidict"), data["headers"])
    return aiohttp.RequestInfo(url, data["method"], headers, url)


def _aiohttp_peer(module: Any, data: Mapping[str, Any]) -> Any:
    return module.ConnectionKey(**{**dict.fromkeys(module.ConnectionKey._fields), **data})


def _http_message(client: Any, pairs: Pairs) -> Any:
    message = client.HTTPMessage()
    for name, value in pairs:
        message[name] = value
    return message


def _of_httpx(package: str) -> dict[str, _Part]:
    return {
        f"{package}.Headers": _Part(package, _headers, _httpx_headers),
        f"{package}.Request": _Part(package, _request, _httpx_request),
        f"{package}.Response": _Part(
            package, lambda it: _response(it, it._request, it.reason_phrase), _httpx_response
        ),
    }


_PARTS = {
    **_of_httpx("httpx"),
    **_of_httpx("httpx2"),
    "requests.CaseInsensitiveDict": _Part(
        "requests.structures", _headers, lambda module, pairs: module.CaseInsensitiveDict(pairs)
    ),
    "requests.PreparedRequest": _Part("requests", _request, _requests_request),
    "requests.Response": _Part(
        "requests",
        lambda it: _response(it, it.request, it.reason) | {"url": it.url and masked(it.url)},
        _requests_response,
    ),
    "aiohttp.RequestInfo": _Part("aiohttp", _request, _aiohttp_request),
    "aiohttp.ConnectionKey": _Part(
        "aiohttp.client_reqrep",
        lambda it: {"host": it.host, "port": it.port, "is_ssl": it.is_ssl, "ssl": bool(it.ssl)},
        _aiohttp_peer,
    ),
    "multidict.CIMultiDict": _Part("multidict", _headers, _multidict),
    "multidict.CIMultiDictProxy": _Part("multidict", _headers, _multidict),
    "http.HTTPMessage": _Part("http.client", _headers, _http_message),
    "urllib3.HTTPHeaderDict": _Part(
        "urllib3", _headers, lambda module, pairs: module.HTTPHeaderDict(pairs)
    ),
    "stripe.StripeObject": _Part(
        "stripe",
        lambda it: _plain(it.to_dict() if hasattr(it, "to_dict") else dict(it)),
        lambda stripe, values: stripe.ErrorObject.construct_from(values, None),
    ),
}
