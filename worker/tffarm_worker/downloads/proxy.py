"""The sandbox's end of the channel: runs a command behind an HTTP proxy that has the worker fetch every address.

It is copied into the sandbox, so it uses only the standard library and `openssl`. It ends TLS itself, with an authority
that only this sandbox trusts. So the worker parses no HTTP: it gets addresses, as frames on this program's standard
output, and answers with frames on its standard input.
"""

import os
import ssl
import struct
import subprocess
import sys
from contextlib import suppress
from enum import IntEnum
from functools import cache
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from itertools import count
from pathlib import Path
from queue import Queue
from threading import Lock, Thread
from urllib.parse import urlsplit

HEADER = struct.Struct("!IBI")
"""The start of a frame: the number of its request, its `Kind`, and the length of what follows."""
JAVA_TRUST_STORE = "authority.p12"
JAVA_TRUST_STORE_PASSWORD = "tffarm"

_FOLDER = Path(__file__).parent
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_TRUST_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_FRAMES_WAITING = 4


class Kind(IntEnum):
    OUTPUT = 0
    """Some of the command's standard output."""
    REQUEST = 1
    """An address."""
    DATA = 2
    END = 3
    ERROR = 4
    """An HTTP status, a space and the reason."""


def frame(number: int, kind: Kind, payload: bytes = b"") -> bytes:
    return HEADER.pack(number, kind, len(payload)) + payload


def is_listing(url: str) -> bool:
    """Return whether an address is that of a page of links, as pip reads, and not of a file."""
    return "?" not in url and url.endswith(("/", ".html"))


_numbers = count(1)
_answers: dict[int, Queue[tuple[int, bytes]]] = {}
_writing = Lock()
_signing = Lock()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    origin = ""
    """The server that a tunnel is for."""

    def do_CONNECT(self) -> None:
        self.origin = f"https://{self.path.removesuffix(':443')}"
        with _signing:
            context = _server_context(urlsplit(self.origin).hostname or "")
        self.send_response(HTTPStatus.OK)
        self.end_headers()
        with context.wrap_socket(self.connection, server_side=True) as self.request:
            self.setup()
            self.handle()
        self.close_connection = True

    def do_GET(self) -> None:
        url, number = f"{self.origin}{self.path}", next(_numbers)
        answers = _answers[number] = Queue(_FRAMES_WAITING)
        _send(number, Kind.REQUEST, url.encode())
        kind, data = answers.get()
        try:
            if kind == Kind.ERROR:
                status, _, reason = data.decode().partition(" ")
                self.send_error(int(status), reason)
                return
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "text/html" if is_listing(url) else "application/octet-stream")
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            while kind == Kind.DATA:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
                kind, data = answers.get()
            if kind == Kind.END:
                self.wfile.write(b"0\r\n\r\n")
            else:
                self.close_connection = True
        finally:
            # The other downloads would wait behind one whose client has left.
            while kind == Kind.DATA:
                kind, _ = answers.get()
            del _answers[number]

    def handle(self) -> None:
        with suppress(OSError):
            super().handle()

    def log_message(self, format: str, *arguments: object) -> None:
        """Log nothing, since the worker logs what it fetches."""


def _send(number: int, kind: Kind, payload: bytes) -> None:
    with _writing:
        sys.stdout.buffer.write(frame(number, kind, payload))
        sys.stdout.buffer.flush()


def _receive() -> None:
    while header := sys.stdin.buffer.read(HEADER.size):
        number, kind, length = HEADER.unpack(header)
        _answers[number].put((kind, sys.stdin.buffer.read(length)))


def _openssl(*arguments: str) -> None:
    program, variables = Path(sys.executable).with_name("openssl"), {"OPENSSL_CONF": os.devnull}
    subprocess.run([program, *arguments], cwd=_FOLDER, env=variables, check=True, capture_output=True)


def _make_certificate(name: str, *options: str) -> None:
    key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", f"{name}.key")
    _openssl("req", "-x509", "-days", "30", "-subj", f"/CN=tffarm {name}", *key, "-out", f"{name}.pem", *options)


def _make_authority() -> None:
    extensions = ("-addext", "basicConstraints=critical,CA:true", "-addext", "keyUsage=critical,keyCertSign")
    _make_certificate("authority", *extensions)
    store = ("-out", JAVA_TRUST_STORE, "-passout", f"pass:{JAVA_TRUST_STORE_PASSWORD}")
    _openssl("pkcs12", "-export", "-nokeys", "-in", "authority.pem", "-jdktrust", "anyExtendedKeyUsage", *store)


@cache
def _server_context(host: str) -> ssl.SSLContext:
    try:
        name = f"IP:{ip_address(host)}"
    except ValueError:
        name = f"DNS:{host}"
    _make_certificate("server", "-CA", "authority.pem", "-CAkey", "authority.key", "-addext", f"subjectAltName={name}")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(_FOLDER / "server.pem", _FOLDER / "server.key")
    return context


def main(command: list[str]) -> int:
    if not (_FOLDER / JAVA_TRUST_STORE).exists():
        _make_authority()
    server = _Server(("127.0.0.1", 0), _Handler)
    for work in (server.serve_forever, _receive):
        Thread(target=work, daemon=True).start()
    variables = dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{server.server_port}")
    variables |= dict.fromkeys(_TRUST_VARIABLES, str(_FOLDER / "authority.pem"))
    process = subprocess.Popen(command, env=os.environ | variables, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    assert process.stdout
    while output := os.read(process.stdout.fileno(), 1 << 16):
        _send(0, Kind.OUTPUT, output)
    return process.wait()


if __name__ == "__main__":
    # An orderly exit would wait for the thread that reads standard input.
    os._exit(main(sys.argv[1:]))
