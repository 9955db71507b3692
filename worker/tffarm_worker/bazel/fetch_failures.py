"""Saying why Bazel could not get a repository: a download, a registry, a rule of its own, or a name never declared."""

import re
from collections.abc import Mapping, Sequence

from tffarm.results import FailureKind
from tffarm.targets.downloads import DownloadError
from tffarm_worker.context.failures import BuildFailedError, failed
from tffarm_worker.downloads.downloader import Declaration

_RULE_FAILED = re.compile(r"error occurred during the fetch of repository '@*(.+?)'")
_UNDECLARED = re.compile(r"Repository '@+(.+?)' is not defined|No repository visible as '@(.+?)'")
_MODULES_FAILED = re.compile(r"Error computing the main repository mapping|[Ee]rror (evaluating|in) module extension")
_CLONED = re.compile(r"error running 'git (?:fetch|clone)")
_PROBLEMS_NAMED = 10


def lacked_a_repository(output: str) -> bool:
    return any(pattern.search(output) for pattern in (_RULE_FAILED, _UNDECLARED, _MODULES_FAILED))


def fetch_failure(
    output: str, declarations: Sequence[Declaration], failures: Mapping[str, DownloadError]
) -> BuildFailedError:
    """Return the error for a run of Bazel that lacked a repository."""

    def reasons(urls: Sequence[str]) -> list[str]:
        return [f"{url} {failures[url]}." for url in urls if url in failures]

    repositories = list(dict.fromkeys(_RULE_FAILED.findall(output)))
    lost = [one for one in declarations if all(url in failures for url in one.urls)]
    unfetched = {one.repository: one.urls for one in lost if one.repository in repositories}
    lines = [" ".join([f"The repository @{one} cannot be fetched.", *reasons(unfetched[one])]) for one in unfetched]
    if lines:
        return failed(FailureKind.DEPENDENCY, "\n".join(lines[:_PROBLEMS_NAMED]))
    if repositories and _CLONED.search(output):
        message = f"@{repositories[0]} is a git clone, and only files can be downloaded. Declare it by `http_archive`."
        return failed(FailureKind.DEPENDENCY, message, output)
    if repositories:
        message = f"The repository rule of @{repositories[0]} failed."
    elif undeclared := _UNDECLARED.search(output):
        return failed(FailureKind.DEPENDENCY, f"No repository @{undeclared[1] or undeclared[2]} is declared.", output)
    else:
        message = "Bazel cannot resolve the workspace's dependencies."
    # Those of pip and of a registry are in no log.
    with_a_mirror = {url for one in declarations if one not in lost for url in one.urls}
    others = reasons([url for url in list(failures) if url not in with_a_mirror])[-_PROBLEMS_NAMED:]
    return failed(FailureKind.DEPENDENCY, "\n".join([message, *others]), output)
