import socket

import pytest

from tests.datasets.serving import serving


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """Downloads go to a loopback port that is ours and closed, unless a test starts a mirror."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OCGNN_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture
def mirror(offline, tmp_path_factory, monkeypatch):
    """A server that downloads go to. Put files in its `folder`."""
    with serving(tmp_path_factory.mktemp("mirror")) as server:
        monkeypatch.setenv("OCGNN_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        yield server
