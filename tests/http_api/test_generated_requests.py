import asyncio
import json
import os
from urllib.parse import quote

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings, strategies
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, status_code_conformance

from casework import TokenScope
from casework.http import asgi

from support.api import ALICE, as_alice, bearer
from support.every_route import Asked, define, requests

EXAMPLES = int(os.environ.get("CASEWORK_EXAMPLES", "3"))
CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance]


def try_out(schema, asked, headers):
    """Every other request has the real ids in its path, so that it gets past looking them up."""
    method, path = asked.route.split()
    operation = schema[path][method]
    names = [part[1:-1] for part in path.split("/") if "{" in part]
    cases = strategies.one_of(
        *(operation.as_strategy(generation_mode=mode) for mode in GenerationMode)
    )

    @seed(7)
    @settings(
        max_examples=EXAMPLES,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(cases, strategies.booleans())
    def send(case, made_up):
        if not made_up:
            case.path_parameters = dict(zip(names, asked.names, strict=True))
        if "wait" in (asked.query or {}):  # no worker is there to end the wait
            case.query = {**(case.query or {}), "wait": 0}
        case.call_and_validate(headers=headers, checks=CHECKS)

    send()


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_requests_generated_from_the_description_never_get_a_500(app, clock, monkeypatch):
    # Or Hypothesis would draw on the constants of whichever modules other tests have imported.
    is_local = "hypothesis.internal.conjecture.providers.is_local_module_file"
    monkeypatch.setattr(is_local, lambda _: False)
    define(app)
    table = [*await requests(app, clock), Asked("", "POST /v1/webhooks/{name}", ("bank",))]
    headers = bearer(await app.tokens.create(ALICE, scopes=TokenScope))

    def try_all():
        schema = schemathesis.openapi.from_asgi("/openapi.json", asgi(app, rate=10**6))
        for asked in table:
            try_out(schema, asked, headers)

    await asyncio.to_thread(try_all)


AWKWARD_VALUES = [
    "\0",
    "\ud800",
    10**30,
    1e308,
    "0001-01-01T00:00:00+23:00",
    ["\0"],
    {"\0": "\ud800"},
]
AWKWARD_TEXTS = ["\0", "9" * 30, "1e308"]


def spoiled(description, asked):
    """The request, with one member, parameter or name at a time replaced by an awkward value."""
    method, path = asked.route.split()
    operation = description["paths"][path][method.lower()]
    body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
    model = body.get("schema", {}).get("$ref", "").rpartition("/")[2]
    members = description["components"]["schemas"].get(model, {}).get("properties", {})
    for name in {**members, **(asked.body if isinstance(asked.body, dict) else {})}:
        for value in AWKWARD_VALUES:
            yield asked._replace(body=json.dumps((asked.body or {}) | {name: value}).encode())
    for text in AWKWARD_TEXTS:
        for parameter in operation.get("parameters", ()):
            if parameter["in"] == "query":
                yield asked._replace(query=(asked.query or {}) | {parameter["name"]: text})
        for place in range(len(asked.names)):
            yield asked._replace(
                names=(*asked.names[:place], quote(text), *asked.names[place + 1 :])
            )


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_an_awkward_value_in_any_place_is_never_a_500(app, clock):
    define(app)
    table, failures = await requests(app, clock), []
    async with as_alice(app, rate=10**6) as api:
        description = (await api.get("/openapi.json")).json()
        for each in (each for asked in table for each in spoiled(description, asked)):
            try:
                response = await each.send(api, {})
            except Exception as error:
                failures.append(f"{each}: {error!r}")
            else:
                if response.is_server_error or "could not be read" in response.text:
                    failures.append(f"{each}: {response.text}")
    assert not failures, "\n".join(failures)
