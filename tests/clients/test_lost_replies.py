"""What real clients raise, and whether it shows that the request may have arrived."""

import pytest

from casework.engine.definitions.transport import lost_reply

from support import PATIENCE, connect
from support.provider import CLIENTS, HALF, HANG_UP, RESET, SILENCE, refusal

pytestmark = pytest.mark.slow


def raised(client, url, timeout=PATIENCE, **options):
    try:
        CLIENTS[client](url, timeout, **options)
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


@pytest.mark.parametrize("answer", [HANG_UP, RESET, HALF, SILENCE])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_request_without_a_whole_reply_leaves_doubt(provider, client, answer):
    provider.answers = [answer]
    assert lost_reply(raised(client, provider.url, 0.3 if answer == SILENCE else PATIENCE))


@pytest.mark.parametrize("client", CLIENTS)
def test_a_request_that_was_never_sent_leaves_no_doubt(provider, closed_port, client):
    urls = [closed_port, "http://bank.invalid", provider.url.replace("http", "https")]
    assert [lost_reply(raised(client, url)) for url in urls] == [False] * 3
    assert not provider.requests


@pytest.mark.parametrize("client", CLIENTS)
def test_a_refusal_leaves_no_doubt(provider, client):
    provider.answers = [refusal(429), refusal(402)]
    assert [lost_reply(raised(client, provider.url)) for _ in range(2)] == [False] * 2
    assert len(provider.requests) == 2


@pytest.mark.parametrize("client", ["httpx", "requests", "urllib"])
def test_a_refused_second_try_does_not_hide_the_first(provider, closed_port, client):
    provider.answers = [RESET]
    try:
        CLIENTS[client](provider.url, PATIENCE)
    except Exception:
        assert lost_reply(raised(client, closed_port))
    else:
        raise AssertionError("nothing was raised")


def test_a_refusal_of_a_repeat_that_boto3_sent_by_itself_leaves_doubt(provider):
    provider.answers = [HANG_UP, refusal(400)]
    assert lost_reply(raised("boto3", provider.url, attempts=5))
    assert len(provider.requests) == 2


def test_a_database_connection_that_broke_leaves_doubt(postgres_db, closed_port):
    import psycopg

    with connect(postgres_db) as connection, pytest.raises(psycopg.OperationalError) as broke:
        connection.execute("SELECT pg_terminate_backend(pg_backend_pid())")
    with pytest.raises(psycopg.OperationalError) as refused:
        psycopg.connect(closed_port.replace("http", "postgresql"))
    assert (lost_reply(broke.value), lost_reply(refused.value)) == (True, False)
