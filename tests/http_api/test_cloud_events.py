import json

import pytest
import yaml
from cloudevents.core.bindings.http import to_binary_event, to_structured_event
from cloudevents.core.v1.event import CloudEvent

from support.api import ALICE, BATCH, CLOUD_EVENT, answer, bearer, event, keyed, problem


def outcomes(response):
    return [each["outcome"] for each in answer(response)["items"]]


async def stored(app, clock):
    """Every event that nobody has claimed, by id."""
    clock.advance(days=31)
    return {each.id: each for each in await app.events.dead()}


async def test_an_event_from_the_sdk_reaches_its_run_once_in_any_mode(app, api):
    attributes = {"type": "paid", "source": "/bänk", "id": "a b", "keyorder": 7}
    sent = CloudEvent(attributes | {"datacontenttype": "application/json"}, {"amount": 10})
    binary, structured = to_binary_event(sent), to_structured_event(sent)
    first = await api.post("/v1/events", content=binary.body, headers=binary.headers)
    assert answer(first)["items"] == [
        {"source": "/bänk", "id": "a b", "outcome": "buffered", "detail": None}
    ]
    for body, headers in [
        (structured.body, structured.headers),
        (b"[%b]" % structured.body, BATCH),
    ]:
        assert outcomes(await api.post("/v1/events", content=body, headers=headers)) == [
            "duplicate"
        ]
    async with app.worker():
        assert await (await app.start("receive", {"number": "7"})).result() == {"amount": 10}


@pytest.mark.parametrize("encode", [to_binary_event, to_structured_event])
async def test_both_modes_give_the_same_keys_and_payloads(lone_app, lone_api, clock, encode):
    data = {
        "application/json": {"a": [1.5, None]},
        "text/json": "plain words",
        "text/plain; charset=utf-8": "123",
        "application/octet-stream": b"abc",
        "image/png": b"\xff\0",
    }
    for media_type, payload in data.items():
        attributes = event(
            media_type, datacontenttype=media_type, subject="é/1", keyorder=7, other=1
        )
        message = encode(CloudEvent(attributes, payload))
        answer(await lone_api.post("/v1/events", content=message.body, headers=message.headers))
    events = await stored(lone_app, clock)
    assert {id: each.payload for id, each in events.items()} == data
    assert {(each.kind, each.source, each.keys) for each in events.values()} == {
        ("paid", "/shop", (("order", "7"), ("subject", "é/1")))
    }


async def test_each_member_of_a_batch_is_admitted_on_its_own(app, api, clock):
    batch = [event("1"), {"id": "2"}, event("3", subject="x" * 513), 7, event("1"), event("4")]
    items = answer(await api.post("/v1/events", json=batch, headers=BATCH))["items"]
    assert [(each["id"], each["outcome"]) for each in items] == [
        *(("1", "buffered"), ("2", "invalid"), ("3", "invalid")),
        *((None, "invalid"), ("1", "duplicate"), ("4", "buffered")),
    ]
    assert "the limit is 512" in items[2]["detail"]
    assert (await stored(app, clock)).keys() == {"1", "4"}


async def test_what_is_no_event_is_refused_with_its_cause(lone_app, lone_api, clock):
    binary = {f"ce-{name}": value for name, value in event().items()}
    for headers, body, status, cause in [
        (CLOUD_EVENT, event(None), 400, "no id"),
        ({"ce-type": "paid"}, {}, 400, "no id, source, specversion"),
        ({}, {"kind": "paid"}, 400, "no CloudEvent"),
        (CLOUD_EVENT, event(specversion="0.3"), 400, "specversion"),
        (CLOUD_EVENT, event(source="webhook:bank"), 400, "signed webhooks"),
        (binary | {"ce-source": "webhook%3Abank"}, {}, 400, "signed webhooks"),
        (CLOUD_EVENT, event(5), 400, "'id'"),
        (CLOUD_EVENT, event(time="noon"), 400, "time"),
        (CLOUD_EVENT, event(time=5), 400, "time"),
        (binary | {"ce-time": "noon"}, {}, 400, "time"),
        (CLOUD_EVENT, event(keyOrder="7"), 400, "lowercase"),
        (CLOUD_EVENT, event(keyorder=[7]), 400, "attributes"),
        (CLOUD_EVENT, event(data=1, data_base64="AA=="), 400, "both"),
        (CLOUD_EVENT, [event()], 400, "object"),
        (BATCH, event(), 400, "array"),
        (BATCH, [event()] * 1001, 413, "1,000"),
        ({"Content-Type": "application/cloudevents+xml"}, {}, 415, "JSON"),
    ]:
        refusal = await lone_api.post("/v1/events", content=json.dumps(body), headers=headers)
        assert cause in problem(refusal, status), body
    cut_off = await lone_api.post("/v1/events", content='{"amount": 1', headers=binary)
    assert "not valid JSON" in problem(cut_off, 400)
    assert not await stored(lone_app, clock)


async def test_the_specifications_examples_are_read_alike_in_each_mode(
    lone_app, lone_api, clock, public_data
):
    folder = public_data / "cloudevents"

    async def send(path, tenant):
        headers, body = BATCH if "batch" in path.name else CLOUD_EVENT, path.read_bytes()
        if path.suffix == ".txt":
            head, body = body.split(b"\n\n", 1)
            headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        token = await lone_app.for_tenant(tenant).tokens.create(ALICE)
        return await lone_api.post(
            "/v1/events", content=body.strip(), headers=headers | bearer(token)
        )

    for letter in "ABCD":
        binary, structured = (next(folder.glob(f"{m}-{letter}*")) for m in ("binary", "structured"))
        assert outcomes(await send(binary, "binary")) == ["buffered"]
        if letter == "A":  # its data is a placeholder
            assert "not base64" in problem(await send(structured, "structured"), 400)
            continue
        assert outcomes(await send(structured, "binary")) == ["duplicate"]
        assert outcomes(await send(structured, "structured")) == ["buffered"]
    assert outcomes(await send(folder / "batch-empty.json", "batch")) == []
    assert outcomes(await send(folder / "batch-two.json", "batch")) == ["invalid", "buffered"]

    binary, structured = [
        {
            id[0]: each.payload
            for id, each in (await stored(lone_app.for_tenant(mode), clock)).items()
        }
        for mode in ("binary", "structured")
    ]
    assert binary == structured | {"A": b"...raw binary bytes..."}
    assert (structured["C"]["appinfoB"], structured["D"]) == (123, "I'm just a string")


async def test_the_conformance_suites_events_keep_their_data(
    lone_app, lone_api, clock, public_data
):
    wanted = {}
    text = (public_data / "cloudevents" / "v1_minimum.yaml").read_text(encoding="utf-8")
    for each in yaml.load_all(text, yaml.BaseLoader):
        attributes, data = each["ContextAttributes"], each["Data"]
        media_type = attributes.pop("datacontenttype")
        headers = {f"ce-{name}": value for name, value in attributes.items()}
        headers["Content-Type"] = media_type
        answer(await lone_api.post("/v1/events", content=data, headers=headers))
        wanted[attributes["id"]] = json.loads(data) if "json" in media_type else data
    assert len(wanted) == 6
    assert {id: each.payload for id, each in (await stored(lone_app, clock)).items()} == wanted


@pytest.mark.parametrize("encode", [to_binary_event, to_structured_event])
async def test_a_64_bit_id_arrives_exactly_also_under_an_idempotency_key(app, api, clock, encode):
    order = 731_904_482_615_530_127
    attributes = event(keyorder=order, datacontenttype="application/json")
    message = encode(CloudEvent(attributes, {"id": order}))
    answer(await api.post("/v1/events", content=message.body, headers=message.headers | keyed()))
    [found] = (await stored(app, clock)).values()
    assert (found.keys, found.payload) == ((("order", str(order)),), {"id": order})
