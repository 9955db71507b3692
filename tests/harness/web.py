"""A loopback server of downloads, and the archives to put on it."""

import hashlib
import io
import os
import ssl
import subprocess
import tarfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from unittest.mock import patch

import certifi

from tests.harness.servers import REDIS, programs


@dataclass
class Web:
    scheme: str
    host: str = ""
    files: dict = field(default_factory=dict)
    """By path: bytes to send, or an address to redirect to."""
    requested: list = field(default_factory=list)

    def add(self, path, content):
        self.files[path] = content
        return f"{self.scheme}://{self.host}{path}"


@dataclass(frozen=True)
class Certificate:
    key: Path
    file: Path
    with_the_usual_authorities: Path


def certified(folder):
    """Make a self-signed certificate for 127.0.0.1."""
    make = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert"
    subprocess.run([programs(REDIS) / "bin/openssl", *make.split()], cwd=folder, check=True, capture_output=True)
    usual = Path(os.environ.get("SSL_CERT_FILE") or certifi.where())
    (folder / "bundle").write_bytes(b"\n".join(file.read_bytes() for file in (usual, folder / "cert")))
    return Certificate(folder / "key", folder / "cert", folder / "bundle")


@contextmanager
def trusting(certificate):
    """Make the processes that are started in the block trust the certificate."""
    with patch.dict(os.environ, SSL_CERT_FILE=str(certificate.with_the_usual_authorities)):
        yield


@contextmanager
def web_server(certificate=None):
    web = Web("https" if certificate else "http")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            web.requested.append(self.path)
            content = web.files.get(self.path)
            self.send_response({bytes: 200, str: 302}.get(type(content), 404))
            if isinstance(content, str):
                self.send_header("Location", content)
            body = content if isinstance(content, bytes) else b""
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate.file, certificate.key)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        web.host = f"127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield web
        finally:
            server.shutdown()


def tar_gz(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            tar.addfile(member, io.BytesIO(text.encode()))
    return archive.getvalue()


def sha256(content):
    return hashlib.sha256(content).hexdigest()
