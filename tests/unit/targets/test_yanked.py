"""Only an exact version gets a yanked wheel, and only where no other will do."""

import json
from datetime import timedelta

import pytest

from tests.harness.indexes import filename, serving, wheel
from tffarm.errors import InvalidInputError
from tffarm.platforms import Platform
from tffarm.targets.metadata_cache import FolderMetadataCache

LINUX = Platform.LINUX_X86_64
OLD, NEW = filename("2.19.0"), filename("2.19.1")
NEW_FOR_3_10, NEW_FOR_CPU = filename("2.19.1", "310"), filename("2.19.1", distribution="tensorflow_cpu")


@pytest.fixture(params=["html", "json"])
def server(request):
    with serving(files={name: wheel(name, cuda=True) for name in (OLD, NEW)}, format=request.param) as server:
        yield server


@pytest.fixture
def find(server, tmp_path):
    def find(version, **options):
        release = server.releases(tmp_path)[0].find(version, LINUX, **options)
        return release.origin.wheel.filename, release.yanked

    return find


@pytest.mark.parametrize("reason", ["", "Broken"])
def test_a_minor_passes_over_a_release_once_it_is_yanked_and_an_exact_version_is_told(server, find, tmp_path, reason):
    assert find("2.19") == find("2.19.1") == (NEW, None)

    server.yanked[NEW] = reason

    assert (find("2.19"), find("2.19.1")) == ((OLD, None), (NEW, reason))
    assert list(map(str, server.releases(tmp_path)[0].versions(LINUX))) == ["2.19.0"]
    del server.yanked[NEW]
    assert find("2.19") == (NEW, None)


def test_a_minor_with_only_yanked_releases_is_refused_and_names_them(server, find):
    server.yanked = {OLD: "", NEW: ""}

    with pytest.raises(InvalidInputError, match=r"is yanked\. .* name it exactly: 2\.19\.0, 2\.19\.1"):
        find("2.19")


def test_a_yanked_file_gives_way_to_another_of_its_release(server, find):
    server.files |= {NEW_FOR_3_10: wheel("3.10", cuda=True), NEW_FOR_CPU: wheel("cpu")}
    assert find("2.19.1") == (NEW_FOR_CPU, None)

    server.yanked = {NEW_FOR_CPU: "", NEW: ""}

    assert find("2.19.1") == find("2.19") == (NEW_FOR_3_10, None)


def test_a_yanked_cuda_build_is_passed_over_though_the_cpu_build_stands(server, find):
    server.files[NEW_FOR_CPU] = wheel("cpu")
    server.yanked[NEW] = ""

    assert (find("2.19"), find("2.19", cuda=True)) == ((NEW_FOR_CPU, None), (OLD, None))


def test_answers_that_were_stored_with_no_word_on_yanking_stand_while_the_index_is_down(tmp_path):
    with serving() as gone:
        pass
    stored = {"distribution": "tensorflow", "version": "2.19.1", "filename": NEW, "sha256": "0" * 64}
    cache = FolderMetadataCache(tmp_path / "answers")
    cache.put(f"wheels tensorflow {LINUX}", json.dumps({"wheels": {"2.19.1": stored}}))
    release = {"wheel": stored, "cuda": None, "has_standalone_runtime": True}
    cache.put(f"release 2.19.1 {LINUX} cpu tensorflow", json.dumps(release))
    releases, _ = gone.releases(tmp_path, refresh=timedelta(hours=1))

    found = releases.find("2.19", LINUX, distribution="tensorflow")

    assert (found.origin.wheel.model_dump(), releases.pythons(found.origin.wheel, LINUX)) == (stored, None)
