"""A loopback server of downloads, and the archives to put on it."""

import hashlib
import io
import tarfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


@dataclass
class Web:
    host: str = ""
    files: dict = field(default_factory=dict)
    """By path: bytes to send, or an address to redirect to."""
    requested: list = field(default_factory=list)

    def add(self, path, content):
        self.files[path] = content
        return f"http://{self.host}{path}"


@contextmanager
def web_server():
    web = Web()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            web.requested.append(self.path)
            content = web.files.get(self.path)
            self.send_response({bytes: 200, str: 302}.get(type(content), 404))
            if isinstance(content, str):
                self.send_header("Location", content)
            self.end_headers()
            self.wfile.write(content if isinstance(content, bytes) else b"")

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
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
