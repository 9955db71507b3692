import pytest

from tffarm.targets.downloads import DownloadError
from tffarm_worker.bazel.fetch_failures import fetch_failure
from tffarm_worker.bazel.workspace_log import as_requested
from tffarm_worker.downloads.downloader import Declaration

OUTPUT = """WARNING: Download from http://mirror/other.zip failed
ERROR: An error occurred during the fetch of repository 'jdk':
IOException: Error downloading [http://mirror/a.zip, http://mirror/b.zip] to /work/base/external/jdk/temp1/a.zip: 404
"""


@pytest.mark.parametrize("declared", [("http://mirror/a.zip", "http://mirror/b.zip"), ("https://rewritten/a.zip",)])
def test_a_repository_is_named_once_with_only_its_own_dead_addresses(declared):
    failures = {f"http://mirror/{name}.zip": DownloadError("answers 404") for name in ("a", "b", "other")}
    declarations = as_requested([Declaration(repository="jdk", urls=declared, checksum=None)] * 2, OUTPUT)
    error = fetch_failure(OUTPUT, declarations, failures)
    assert error.failure.message == (
        "The repository @jdk cannot be fetched. http://mirror/a.zip answers 404. http://mirror/b.zip answers 404."
    )
