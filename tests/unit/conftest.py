"""A unit test reaches no other machine, no container engine and none of the user's folders."""

import socket

import pytest

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    for variable in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "TFFARM_TOOLS_DIR"):
        monkeypatch.setenv(variable, str(home / variable.lower()))
    # Native clients, such as rattler's, use no Python socket. They get a proxy that does not exist.
    for variable in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(variable, "http://127.0.0.1:0")
    for variable in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(variable, "127.0.0.1,localhost")
    connect = socket.socket.connect

    def connect_to_loopback(self, address):
        if address[0] not in _LOOPBACK:
            pytest.fail(f"A unit test connected to {address}.")
        return connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", connect_to_loopback)
