import jsonschema
import pytest

from casework import TokenScope
from casework.http import asgi

from support import connect, is_postgres, sql
from support.api import ALICE, bearer, client, keyed, problem
from support.doors import break_inbox
from support.every_route import MARK, define, requests

OPEN = {"GET /healthz", "POST /v1/webhooks/{name}"}


def rows_of(db, tenant="default"):
    """A function that gives all that the tenant has."""
    listing = (
        "SELECT table_name FROM information_schema.columns"
        " WHERE table_schema = 'casework' AND column_name = 'tenant'"
        if is_postgres(db)
        else "SELECT m.name FROM sqlite_master m, pragma_table_info(m.name) c"
        " WHERE m.type = 'table' AND c.name = 'tenant'"
    )
    tables = [name for (name,) in sql(db, listing)]

    def read():
        with connect(db) as connection:
            query = "SELECT * FROM {} WHERE tenant = '{}'".format
            return {
                name: sorted(connection.execute(query(name, tenant)).fetchall(), key=repr)
                for name in tables
            }

    return read


def check_against(description, asked, response):
    method, path = asked.route.split()
    promised = description["paths"][path][method.lower()]["responses"][str(response.status_code)]
    if response.headers.get("content-type") == "application/json":
        schema = promised["content"]["application/json"]["schema"]
        validator = jsonschema.Draft202012Validator(
            schema | {"components": description["components"]}
        )
        validator.validate(response.json())


@pytest.fixture
async def table(app, clock):
    define(app)
    return await requests(app, clock)


@pytest.mark.slow
async def test_every_route_needs_a_token_with_its_scope_and_stays_in_its_tenant(app, db, table):
    served, ours = asgi(app), rows_of(db)
    described = {
        f"{method.upper()} {path}": operation["security"]
        for path, operations in served.openapi()["paths"].items()
        for method, operation in operations.items()
    }
    assert described == {
        **{route: [] for route in OPEN},
        **{asked.route: [{"token": [asked.scope]}] for asked in table},
    }
    lacking = {
        scope: await app.tokens.create(ALICE, scopes=set(TokenScope) - {scope})
        for scope in TokenScope
    }
    revoked, owner = (
        await app.tokens.create(ALICE, scopes=TokenScope),
        await app.tokens.create(ALICE, scopes=TokenScope),
    )
    await app.tokens.revoke(revoked.id)

    async with client(served) as api:
        for number, asked in enumerate(table):
            stranger = await app.for_tenant(f"other {number}").tokens.create(
                ALICE, scopes=TokenScope
            )
            before = ours() if asked.method != "GET" else None
            for headers in ({}, bearer(revoked)):
                refusal = await asked.send(api, headers)
                problem(refusal, 401)
                assert refusal.headers["www-authenticate"].startswith("Bearer")
            assert (await asked.send(api, bearer(lacking[asked.scope]))).status_code == 403, asked

            foreign = await asked.send(api, bearer(stranger))
            assert foreign.status_code < 500, asked
            assert MARK not in foreign.text or MARK in repr(asked), asked
            # Forgetting what is not there is harmless, and such a memory has no past.
            if "{id}" in asked.route and "/memories/" not in asked.route:
                problem(foreign, 404)
            assert before is None or ours() == before, asked

            own = await asked.send(api, bearer(owner))
            assert own.is_success, (asked, own.text)
            check_against(served.openapi(), asked, own)


@pytest.mark.slow
async def test_every_post_commits_with_its_saved_response_and_then_repeats_it(app, db, table):
    owner = bearer(await app.tokens.create(ALICE, scopes=TokenScope))
    break_inbox(db, "NEW.state = 'completed' AND NEW.id = 'unsaved'")
    ours = rows_of(db)

    async with client(asgi(app), owner) as api:
        for number, asked in enumerate(table):
            # A document and an update keep their own outcomes, and a 202 is not saved.
            if asked.method != "POST" or asked.route.endswith(("trust-tasks", "updates")):
                assert (await asked.send(api, {})).is_success, asked
                continue
            before = ours()
            problem(await asked.send(api, keyed("unsaved")), 503)
            assert ours() == before, asked

            first = await asked.send(api, keyed(str(number)))
            assert first.is_success, (asked, first.text)
            done = ours()
            repeat = await asked.send(api, keyed(str(number)))
            assert (repeat.status_code, repeat.content) == (first.status_code, first.content), asked
            assert ours() == done, asked
