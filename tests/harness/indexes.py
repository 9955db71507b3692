"""Package indexes on loopback, each with the habits of some real one."""

import base64
import hashlib
import html
import json
import re
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from tests.harness.ops import zip_of
from tffarm.disk.tools import Tools
from tffarm.targets.index import Index
from tffarm.targets.metadata_cache import FolderMetadataCache
from tffarm.targets.releases import Releases


def filename(version, python="39", distribution="tensorflow"):
    return f"{distribution}-{version}-cp{python}-cp{python}-manylinux2014_x86_64.whl"


def wheel(framework=b"framework", *, cuda=False, **more):
    build_info = f"is_cuda_build = {cuda}\ncuda_version = '12.5'"
    members = {"libtensorflow_framework.so.2": framework, "python/platform/build_info.py": build_info, **more}
    return zip_of({f"tensorflow/{name}": content for name, content in members.items()}).getvalue()


def installable_wheel(name, files):
    """Return version 1 of a distribution, with these files."""
    metadata = {"WHEEL": "Wheel-Version: 1.0\n", "METADATA": f"Name: {name}\nVersion: 1\n", "RECORD": ""}
    return zip_of({f"{name}-1.dist-info/{file}": text for file, text in metadata.items()} | files).getvalue()


@dataclass(kw_only=True)
class SimpleIndex:
    files: dict = field(default_factory=dict)
    yanked: dict = field(default_factory=dict)
    format: str = "html"
    digest: str | None = "sha256"
    ranges: str = "all"  # or "no suffix", "ignored", "refused"
    has_lengths: bool = True
    credentials: str | None = None
    links_to: str = "../../files"
    redirects_to: str | None = None
    url: str = ""
    requests: list = field(default_factory=list)
    """The path, Range and Authorization of each."""

    def releases(self, folder, url=None, refresh=timedelta(0)):
        index = Index(url or f"{self.url}/simple/", Tools(folder))
        return Releases(index, FolderMetadataCache(folder / "answers"), refresh), index

    def opened(self):
        return {path.rpartition("/")[2] for path, _, _ in self.requests if path.endswith(".whl")}

    def page(self, project):
        files = {name: data for name, data in self.files.items() if name.startswith(f"{project.replace('-', '_')}-")}
        hashes = {
            name: {self.digest: hashlib.new(self.digest, data).hexdigest()} if self.digest else {}
            for name, data in files.items()
        }
        if self.format == "json":
            listed = [
                {"filename": name, "url": f"{self.links_to}/{name}"}
                | ({"hashes": hashes[name]} if self.digest else {})
                | ({"yanked": self.yanked[name] or True} if name in self.yanked else {})
                for name in files
            ]
            return json.dumps({"meta": {"api-version": "1.0"}, "name": project, "files": listed})
        anchors = []
        for name in files:
            fragment = "".join(f"#{kind}={value}" for kind, value in hashes[name].items())
            yanked = f' data-yanked="{html.escape(self.yanked[name])}"' if name in self.yanked else ""
            text = f"{name[:20]}..&gt;" if self.format == "folder" else name
            anchors.append(f'<a href="{self.links_to}/{name}{fragment}"{yanked}>{text}</a>')
        return "\n".join(anchors)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index, given = self.server.index, self.headers["Authorization"]
        index.requests.append((self.path, self.headers["Range"], given))
        if index.credentials and given != f"Basic {base64.b64encode(index.credentials.encode()).decode()}":
            return self.answer(401)
        folder, name = self.path.strip("/").split("/")
        if folder == "simple":
            kind = "application/vnd.pypi.simple.v1+json" if index.format == "json" else "text/html"
            return self.answer(200, index.page(name).encode(), {"Content-Type": kind})
        if folder == "files" and index.redirects_to:
            return self.answer(302, headers={"Location": f"{index.redirects_to}/{name}"})
        return self.send_file(index.files[name]) if index.files.get(name) else self.answer(404)

    def send_file(self, data):
        ranges, asked = self.server.index.ranges, re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")
        if not asked or ranges == "ignored":
            return self.answer(200, data)
        if ranges == "refused" or (ranges == "no suffix" and not asked[1]):
            return self.answer(416)
        first = int(asked[1]) if asked[1] else max(0, len(data) - int(asked[2]))
        part = data[first : int(asked[2]) + 1 if asked[1] and asked[2] else None]
        return self.answer(206, part, {"Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(data)}"})

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        length = {"Content-Length": len(body)} if self.server.index.has_lengths else {}
        for name, value in (length | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(**habits):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.index = SimpleIndex(url=f"http://127.0.0.1:{server.server_port}", **habits)
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.index
        finally:
            server.shutdown()
