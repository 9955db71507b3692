"""Bad requests get a 4xx that names the cause."""

import io
import json

import pytest

from tests.harness.farms import serve
from tests.harness.ops import link_to, tar_of, zip_of

SOURCES = {"files": {"op.cc": "int x;"}}


def detail(response, status=422):
    assert (response.status_code, response.headers["Content-Type"]) == (status, "application/problem+json")
    return response.json()["detail"]


def upload(farm, archive):
    fields = {"request": json.dumps({"tensorflow": "2.19.1"})}
    return farm.http.post("/v1/builds", data=fields, files={"sources": archive})


def library(**fields):
    return {"libraries": [{"name": "op", "srcs": ["*.cc"], **fields}]}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"tensorflow": "2.19.9"}, "That series has 2.19.0, 2.19.1"),
        ({"tensorflow": "9.9"}, "2.19, 2.20"),
        ({"tensorflow": "latest"}, "not a TensorFlow version"),
        ({"tensorflow": 2.19}, "must be in quotes"),
        ({"tensorflw": "2.19"}, "`tensorflw` is not a field"),
        ({"platform": "windows-x86_64"}, "Microsoft's C++ library"),
        ({"platform": "linux-riscv"}, "linux-aarch64"),
        ({"cuda": True}, 'write "auto"'),
        ({"cuda": "12.4", "gpu_architectures": ["H9000"]}, "Unknown GPU"),
        ({"libraries": {"name": "op"}}, "[[libraries]]"),
        ({"cuda": "12.7"}, "no such release. Possible: "),
        ({"cuda": "9.2"}, "TFFARM_CUDA_IMAGES"),
        ({"cuda": "auto", "platform": "macos-arm64"}, "no CUDA build"),
        ({"cuda": "12.4", "distribution": "tensorflow-cpu"}, "no CUDA build"),
        ({"cuda": "12.4", "gpu_architectures": ["sm_37"]}, "cannot compile for sm_37"),
        ({"cuda": "13.0", "cuda_compiler": "clang"}, "Clang cannot compile for CUDA 13.0"),
        ({"gpu_architectures": ["sm_80"]}, "needs `cuda`"),
        ({"outputs": ["framework"]}, "does not apply"),
        ({"sources": {"files": {}}}, "empty"),
        ({"sources": {"files": {"README": ""}}}, "nothing to compile"),
        ({"sources": {"files": {"op.cu": ""}}}, "only CUDA files"),
        ({"sources": {"files": {"../op.cc": ""}}}, "outside the sources"),
        ({"sources": {"files": {"op.cc": "", "tffarm.toml": "cuda ="}}}, "tffarm.toml is not valid"),
        ({"sources": {"files": {"op.cc": "", "tffarm.toml": "cdua = 'auto'"}}}, "In tffarm.toml, `cdua`"),
        ({"sources": None, "tensorflow": "1.4.1"}, "only inside a Python extension"),
        ({"sources": None, "cuda": "13.0"}, "built with CUDA 12.5"),
        (library(srcs=["src/*.cc"]), "matches no file"),
        (library(include_dirs=["/usr/include"]), "not a folder of the sources"),
        (library(link=["lib/libmine.so"]), "not a file of the sources"),
        (library(name="../op"), "`libraries.0.name`: '../op' will not do; use up to 100 letters"),
        (library(name="op\n"), "will not do"),
        ({"sources": None, "from_source": {"cpu_flags": ["-O3"]}}, "write one -m flag"),
        (library(packages=["other-channel::zlib"]), "a name and a version"),
    ],
)
def test_a_request_that_cannot_be_built(farm, fields, cause):
    response = farm.http.post("/v1/builds", json={"tensorflow": "2.19.1", "sources": SOURCES, **fields})

    assert cause in detail(response)


@pytest.mark.parametrize(("body", "cause"), [(b"", "empty"), (b"{", "not valid JSON"), (b"[]", "JSON object")])
def test_a_body_that_is_no_request(farm, body, cause):
    assert cause in detail(farm.http.post("/v1/builds", content=body))


@pytest.mark.parametrize(
    ("archive", "cause"),
    [
        (io.BytesIO(), "empty"),
        (tar_of({}), "empty"),
        (io.BytesIO(b"int main() {}"), "not a whole tar, tar.gz or zip"),
        (io.BytesIO(tar_of({"op.cc": "x" * 5000}, "w:gz").read()[:-12]), "not a whole tar, tar.gz or zip"),
        (tar_of({"../op.cc": ""}), "outside the sources"),
        (tar_of({"/etc/op.cc": ""}), "outside the sources"),
        (zip_of({"a\\..\\..\\op.cc": ""}), "outside the sources"),
        (tar_of({"op.cc": link_to("/etc/passwd")}), "outside the sources"),
        (tar_of({"op.cc": "", "here": link_to("."), "up": link_to("here/..")}), "outside the sources"),
        (tar_of({"op.cc": "", "loop": link_to("loop")}), "loop of links"),
    ],
)
def test_an_archive_that_cannot_be_used(farm, archive, cause):
    assert cause in detail(upload(farm, archive))


def test_uploads_past_a_limit(tmp_path):
    limits = {"max_upload_size": "100kB", "max_unpacked_size": "1MB", "max_files": 3}
    with serve(tmp_path, "--no-worker", **limits) as farm:
        assert "limit of 100,000 bytes" in detail(upload(farm, tar_of({"op.cc": " " * 200_000})), 413)
        assert "limit of 100,000 bytes" in detail(farm.http.post("/v1/builds", content=iter([b" " * 9999] * 11)), 413)
        assert "limit of 1,000,000 bytes" in detail(upload(farm, zip_of({"op.cc": " " * 2_000_000})), 413)
        assert "limit of 3 files" in detail(upload(farm, zip_of({f"{n}.cc": "" for n in range(4)})), 413)
        assert farm.client.builds().builds == []


def test_another_site_cannot_use_the_farm(farm):
    assert "host" in detail(farm.http.get("/v1/builds", headers={"Host": "rebound.example"}), 400)
    assert "origin" in detail(farm.http.post("/v1/builds", headers={"Origin": "https://other.example"}), 403)
    assert farm.http.get("/v1/builds", headers={"Origin": farm.url}).status_code == 200


def test_an_unknown_build_or_file(farm):
    assert "no build" in detail(farm.http.get("/v1/builds/0123/log"), 404)
    assert "libtensorflow.tar.gz" in detail(farm.http.get("/v1/tensorflow/2.19.1/linux-x86_64/cpu/libtf.so"), 404)


def test_an_unknown_filter_or_address_is_named(farm):
    assert "`status` is not a filter" in detail(farm.http.get("/v1/builds?status=failed"))
    assert "nothing at /v1/v1/builds" in detail(farm.http.get("/v1/v1/builds"), 404)
