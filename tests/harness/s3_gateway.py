"""A proxy that gives MinIO the refusals of Amazon S3."""

from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


class Gateway(ThreadingHTTPServer):
    """A proxy that answers 403 for a path that holds `refused`, and for a missing key unless `may_list` is set."""

    def __init__(self, endpoint):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.upstream = endpoint.removeprefix("http://")
        self.may_list = False
        self.refused = None
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)


class _Handler(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.refused and self.server.refused in self.path:
            return self.send_error(403)
        upstream = HTTPConnection(self.server.upstream)
        upstream.request(self.command, self.path, body, dict(self.headers))
        with upstream.getresponse() as answer:
            self.send_response_only(403 if answer.status == 404 and not self.server.may_list else answer.status)
            for name, value in answer.getheaders():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.read())
        return upstream.close()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward  # noqa: N815

    def log_message(self, *arguments):
        """Log nothing, since the test's own output is enough."""
