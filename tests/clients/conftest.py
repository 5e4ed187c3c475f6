import socket

import pytest

from support.provider import Provider
from support.scenes import worker  # noqa: F401


@pytest.fixture(autouse=True)
def nothing_leaves_the_machine(monkeypatch):
    """There is no proxy, and no name resolves."""
    resolve = socket.getaddrinfo

    def only_local(host, *args, **kwargs):
        if host not in ("127.0.0.1", b"127.0.0.1", None):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", only_local)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def provider():
    with Provider() as server:
        yield server
        server.shutdown()


@pytest.fixture
def closed_port():
    """An address that refuses connections. It is held, so that nothing else can listen there."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
