import pytest

from casework import RunFailed
from casework.codec.secrets import masked

from support import reaches, sql
from support.scenes import only_call, scripted, start_calling

URL = "https://shop:tulip@chat.invalid/send?key=otter"
SHOWN = "https://***@chat.invalid/send?***"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (f"500 for url '{URL}'\nSee more", f"500 for url '{SHOWN}'\nSee more"),
        (f'{{"a":"{URL}","b":"{URL}"}}', f'{{"a":"{SHOWN}","b":"{SHOWN}"}}'),
        (
            "exceeded with url: /send?key=otter (Caused by",
            "exceeded with url: /send?*** (Caused by",
        ),
        ("https://otter@git.invalid/a", "https://***@git.invalid/a"),
        ("redis://:tu@lip@cache:6379/0", "redis://***@cache:6379/0"),
        ("postgresql://ann:tu/l?p@db/shop", "postgresql://***@db/shop"),
        ("http://a.invalid?otter.", "http://a.invalid?***."),
        ("http://a.invalid/?q=it's&key=otter", "http://a.invalid/?***"),
        ("http://a.invalid/back#access_token=otter", "http://a.invalid/back#***"),
    ],
)
def test_credentials_and_queries_are_masked(text, shown):
    assert masked(text) == shown == masked(shown)


@pytest.mark.parametrize(
    "text",
    [
        "is it http://a.invalid/b?",
        "http://a.invalid:8080/users/@me",
        "http://a.invalid/docs#errors, or ask ann@a.invalid",
        "yes/no? 1/2",
    ],
)
def test_other_text_is_left_alone(text):
    assert masked(text) == text


async def test_no_reason_or_error_shows_the_secrets_of_a_url(app, worker):
    run = await start_calling(app, scripted(app.step, "notify", OSError(URL), retries=0))
    with pytest.raises(RunFailed) as raised:
        await run.result()
    call, failed = await only_call(app, run), raised.value
    for text in [
        (await app.runs.get(run.id)).reason,
        *(str(failed), failed.message, failed.traceback),
        *(call.error, call.traceback, call.attempts[0].error),
    ]:
        assert SHOWN in text
        assert "tulip" not in text
        assert "otter" not in text


async def test_a_reason_that_was_stored_unmasked_is_shown_masked(app, db, worker):
    run = await start_calling(app, scripted(app.step, "notify", OSError("down"), retries=0))
    await reaches(app, run, "failed")
    sql(db, "UPDATE runs SET detail = ?", URL)
    assert (await app.runs.get(run.id)).reason == f"OSError: {SHOWN}"
