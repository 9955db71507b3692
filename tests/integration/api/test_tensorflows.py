"""Uploading a TensorFlow, over HTTP and with the client. Nothing is built here."""

import io
import os
import tarfile
import time
import zipfile
from uuid import uuid4

import pytest

from tests.harness.binaries import Binaries
from tests.harness.farms import serve, tffarm
from tests.harness.ops import link_to, tar_of, zip_of
from tests.harness.quick_builds import bearer, new_token
from tests.harness.uploads import BUILD_INFO, FRAMEWORK, KERNEL_HEADER, METADATA, RUNTIME, library, tiny_tensorflow
from tffarm.client.http import Client
from tffarm.client.tensorflows import ensure_uploaded
from tffarm.errors import AccessError, ConflictError, InvalidInputError, NotFoundError, TooLargeError
from tffarm.linkcheck.installations import find_package
from tffarm.results import Upload
from tffarm.targets.uploads.installations import installed_files

ADMIN = "the admin's secret"
LIMIT = 100_000_000


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    settings = {"token": ADMIN, "admin_token": ADMIN, "max_tensorflow_size": LIMIT, "max_upload_size": 10_000}
    with serve(tmp_path_factory.mktemp("uploads"), "--no-worker", **settings) as farm:
        yield farm


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def unique(changes=None):
    return tiny_tensorflow({KERNEL_HEADER: f"// {uuid4()}\n", **(changes or {})})


def send(api, archive, token=ADMIN):
    return api.http.post("/v1/tensorflows", content=archive.getvalue(), headers=bearer(token))


def install(files, site):
    """Install as pip does: with a RECORD, bytecode and a script, beside another distribution's libraries."""
    info = METADATA.removesuffix("METADATA")
    files = files | {f"{info}INSTALLER": "pip", "tensorflow/__pycache__/a.pyc": "", "../bin/tf_upgrade": ""}
    files[f"{info}RECORD"] = "".join(f"{name},,\n" for name in files)
    for name, content in (files | {"numpy.libs/libopenblas.so": "", "tensorflow/python/added.txt": ""}).items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return find_package([site])


def test_an_upload_is_described_listed_and_removed(api):
    cuda = (
        "[('cuda_compute_capabilities', ['sm_80', 'compute_90']), ('cuda_version', '12.5.1'), ('is_cuda_build', True)]"
    )
    response = send(api, zip_of(unique({BUILD_INFO: cuda})))
    assert response.status_code == 201, response.text
    upload = api.client.tensorflow(response.json()["id"])
    assert (upload.name, upload.version, upload.python) == ("acme-tensorflow", "2.19.1+acme", "3.11")
    assert (upload.platform, upload.cuda, upload.gpu_architectures) == ("linux-x86_64", "12.5", ["sm_80", "sm_90"])
    assert api.client.tensorflows()[0].id == upload.id
    api.client.remove_tensorflow(upload.id)
    with pytest.raises(NotFoundError, match="upload it again"):
        api.client.tensorflow(upload.id)


def test_the_id_follows_the_files_and_not_their_archive(api):
    files = unique()
    first = send(api, zip_of(files))
    others = [
        send(api, tar_of(dict(reversed(files.items())), "w:gz", mtime=5)),
        send(
            api, zip_of({name.replace("tensorflow/", "t-1.data/purelib/tensorflow/", 1): files[name] for name in files})
        ),
        api.http.post("/v1/tensorflows", files={"file": zip_of(files | {"tensorflow/__pycache__/a.pyc": "x"})}),
    ]
    assert [(one.status_code, one.json()["id"]) for one in others] == [(200, first.json()["id"])] * 3
    changed = send(api, zip_of(files | {"tensorflow/__init__.py": "import evil"}))
    assert (changed.status_code, changed.json()["id"] == first.json()["id"]) == (201, False)


def test_a_vendors_own_numbering_gives_way_to_the_headers(api):
    numbers = "#define TF_MAJOR_VERSION 2\n#define TF_MINOR_VERSION 13\n#define TF_PATCH_VERSION 1\n"
    changes = {METADATA: "Name: <b>\nVersion: 24.3\n", "tensorflow/include/tensorflow/core/public/version.h": numbers}
    upload = send(api, zip_of(unique(changes))).json()
    assert (upload["name"], upload["version"]) == (None, "2.13.1")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"tensorflow/../../evil.so": ""}, "leads outside"),
        ({"/tmp/evil.so": ""}, "leads outside"),
        ({"tensorflow/include/secret.h": link_to("/etc/passwd")}, "is a link"),
        ({"tensorflow/include/secret.h": {"type": tarfile.LNKTYPE, "linkname": FRAMEWORK}}, "is a link"),
        ({"tensorflow/libtensorflow_framework.so.2 -o x": ""}, "a character that no file"),
        ({"tensorflow/include/a\n.h": ""}, "a character that no file"),
        ({"tensorflow/" + "a/" * 200 + "b.h": ""}, "too many folders"),
        ({f"./{KERNEL_HEADER}": "another"}, "twice"),
        ({KERNEL_HEADER.replace("tensorflow", "tensorflow_core", 1): "another"}, "twice"),
        ({"tensorflow/include": "", "tensorflow/include.h": ""}, "both a file and a folder"),
        ({f"{FRAMEWORK}/inside.h": ""}, "a character that no file|both a file and a folder"),
        ({"other-1.dist-info/METADATA": ""}, "two distributions"),
        ({"info/index.json": "{}"}, "is a conda package"),
        ({FRAMEWORK: b"\x7fELF\x02\x01" + b"\xff" * 200}, "library that cannot be used"),
        ({FRAMEWORK: b""}, "library that cannot be used"),
        ({RUNTIME: b"#!/bin/sh\n"}, "library that cannot be used"),
        ({FRAMEWORK: None}, "monolithic"),
        ({RUNTIME: None}, "neither libtensorflow_cc"),
        ({KERNEL_HEADER: None}, "lacks TensorFlow's headers"),
        ({METADATA: "Version: ../../x\n"}, "no valid version"),
        ({METADATA: "Version: 1.15.0\n"}, "unlike its libraries"),
    ],
)
def test_a_malformed_upload_is_refused_by_its_cause(api, changes, cause):
    stored = api.client.tensorflows()
    with pytest.raises(InvalidInputError, match=cause):
        api.client.call(Upload, "POST", "/v1/tensorflows", content=tar_of(tiny_tensorflow(changes)).getvalue())
    assert len(api.client.tensorflows()) == len(stored)


def test_what_is_no_whole_tensorflow_is_refused(api):
    wheel = zip_of(unique()).getvalue()
    stub = {METADATA: "Name: tensorflow\nVersion: 2.15.0\nRequires-Dist: tensorflow-cpu-aws==2.15.0\n"}
    cases = {
        "is empty": io.BytesIO(),
        "no wheel, zip or tar": io.BytesIO(b"{}"),
        "cut short": io.BytesIO(wheel[: len(wheel) // 2]),
        "is no TensorFlow: it has no": zip_of({"six.py": ""}),
        "only requires tensorflow-cpu-aws": zip_of(stub),
        "does not define OpKernel": zip_of(unique({FRAMEWORK: library(FRAMEWORK, "int other;")})),
        "cannot be used": zip_of(unique({RUNTIME: library(RUNTIME)[:1000]})),
    }
    for cause, archive in cases.items():
        response = send(api, archive)
        assert (response.status_code, cause in response.json()["detail"]) == (422, True), response.text


@pytest.mark.parametrize("pack", [zip_of, lambda files: tar_of(files, "w:gz")])
def test_a_bomb_is_refused(api, pack):
    response = send(api, pack(unique({f"tensorflow/include/{number}.h": bytes(10 << 20) for number in range(7)})))
    assert (response.status_code, "times its size" in response.text) == (413, True), response.text


def test_a_header_that_would_fill_a_workers_memory_is_refused(api):
    response = send(api, zip_of(unique({KERNEL_HEADER: bytes(33 << 20)})))
    assert (response.status_code, "a header's limit" in response.text) == (413, True)


def test_the_limit_on_size_is_its_own_and_is_stated(api, tmp_path):
    assert api.client.limits().max_tensorflow_size == LIMIT
    archive = zip_of(unique({"tensorflow/noise": os.urandom(3 << 20), "tensorflow/zeros": bytes(LIMIT)}))
    response = send(api, archive)
    assert (response.status_code, "TFFARM_MAX_TENSORFLOW_SIZE" in response.text) == (413, True)
    with pytest.raises(TooLargeError, match="TFFARM_MAX_TENSORFLOW_SIZE"):
        ensure_uploaded(api.client, install(unique({"tensorflow/zeros": bytes(LIMIT)}), tmp_path / "site"))


def test_only_its_uploader_or_an_admin_removes_one_and_not_under_a_queued_build(api, tmp_path):
    ada, bob, reader = (
        Client(api.url, new_token(api.url, ADMIN, name, scope))
        for name, scope in (("ada", "build"), ("bob", "build"), ("eve", "read"))
    )
    installed = install(unique({"tensorflow/noise": os.urandom(20 << 20)}), tmp_path / "site")
    with ada, bob, reader:
        with pytest.raises(AccessError, match="this needs build"):
            ensure_uploaded(reader, installed)
        upload_id = ensure_uploaded(ada, installed)
        assert reader.tensorflow(upload_id).uploader == "ada"
        with pytest.raises(AccessError, match="this needs build"):
            reader.submit({"against_upload": upload_id})
        with pytest.raises(AccessError, match="Only ada"):
            bob.remove_tensorflow(upload_id)
        build = bob.submit({"against_upload": upload_id, "sources": {"files": {"op.c": "int f;"}}})
        with pytest.raises(ConflictError, match="queued or running"):
            ada.remove_tensorflow(upload_id)
        bob.cancel(build)
        assert ada.remove_tensorflow(upload_id).id == upload_id


def test_a_wheel_and_its_installation_are_uploaded_once(api, tmp_path):
    files, said = unique(), []
    (tmp_path / "acme.whl").write_bytes(zip_of(files).getvalue())
    sources = [install(files, tmp_path / "site"), tmp_path / "acme.whl"]
    ids = {ensure_uploaded(api.client, source, said.append) for source in sources * 2}
    assert [line.split()[0] for line in said] == ["Taking", "Uploading", "Taking"]
    api.client.remove_tensorflow(min(ids))
    assert ids == {ensure_uploaded(api.client, sources[1])}


def test_a_changed_file_is_noticed_even_with_its_old_size_and_time(api, tmp_path):
    installed = install(unique(), tmp_path / "site")
    before, header = ensure_uploaded(api.client, installed), tmp_path / "site" / KERNEL_HEADER
    stat = header.stat()
    # File times are as coarse as the kernel's tick.
    time.sleep(0.02)
    header.write_text(f"// {uuid4()}\n")
    os.utime(header, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert ensure_uploaded(api.client, installed) != before


def test_an_installation_without_a_record_is_uploaded(api, tmp_path):
    installed = install(unique(), tmp_path / "site")
    (tmp_path / "site" / METADATA).with_name("RECORD").unlink()
    assert api.client.tensorflow(ensure_uploaded(api.client, installed)).version == "2.19.1+acme"


@pytest.mark.parametrize("installer", ["conda", "pip"])
def test_only_what_conda_installed_takes_along_the_libraries_of_its_prefix(api, tmp_path, installer):
    prefix = Binaries(tmp_path / "prefix")
    site = prefix.folder / "lib/python3.11/site-packages"
    prefix.library("lib/libz.so.1", "int z;")
    prefix.library("lib/libunused.so.1", "int unused;")
    needed = prefix.library(f"lib/lib{'protobuf' if installer == 'conda' else 'm'}.so.9", "", "lib/libz.so.1")
    framework = prefix.library("libtensorflow_framework.so.2", "char _ZTIN10tensorflow8OpKernelE;", needed)
    prefix.write("include/google/protobuf/arena.h", "the one that is linked")
    prefix.write("conda-meta/history", "")
    files = unique({FRAMEWORK: framework.read_bytes(), "tensorflow/include/google/protobuf/stale.h": ""})
    installed = install(files, site)
    (site / METADATA).with_name("INSTALLER").write_text(installer)

    upload = api.client.tensorflow(ensure_uploaded(api.client, installed))

    taken = [name for name in installed_files(installed).files if ".libs/" in name or "protobuf/" in name]
    assert (upload.python, sorted(name.rpartition("/")[2] for name in taken)) == (
        (None, ["arena.h", "libprotobuf.so.9", "libz.so.1"]) if installer == "conda" else ("3.11", ["stale.h"])
    )


@pytest.mark.slow
def test_the_command_uploads_to_the_embedded_farm(tmp_path):
    with zipfile.ZipFile(tmp_path / "acme.whl", "w") as wheel:
        for name, content in unique().items():
            wheel.writestr(name, content)
    settings = {"data_dir": tmp_path / "data", "sandbox": "none"}
    uploaded = tffarm("tensorflows", "upload", tmp_path / "acme.whl", settings=settings)
    assert uploaded.returncode == 0, uploaded.stderr
    listed = tffarm("tensorflows", "list", settings=settings)
    assert listed.stdout.startswith(f"{uploaded.stdout}  acme-tensorflow 2.19.1+acme, linux-x86_64, Python 3.11, CPU")
