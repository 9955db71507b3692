"""TensorFlow's source tree in a sandbox: unpacking and patching it, and what its own files say about building it."""

import re
from collections import deque
from collections.abc import Iterable

from tffarm.results import FailureKind
from tffarm.targets.downloads import DownloadError, read_location
from tffarm.targets.source_releases import source_location
from tffarm_worker.bazel.installation import Installation
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.failures import failed
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.downloads.cache import Checksum, Download, DownloadCache

PIP_PACKAGE = "tensorflow/tools/pip_package"

# tar tells how an archive is compressed only from a file.
_UNPACK = f"cat > source && mkdir {SOURCES} && tar -xf source --strip-components=1 -C {SOURCES} && rm source"


class Tree:
    """The tree is asked, and not its version number, since a patch or an operator's archive may change any of this."""

    def __init__(self, shell: Shell, bazel: Installation) -> None:
        self._shell = shell
        self._bazel = bazel

    def unpack(self, context: BuildContext, sha256: str) -> None:
        version, checksum, settings = context.plan.target.tensorflow, Checksum("sha256", sha256), context.settings
        cache = DownloadCache(settings.data_dir.resolve(), settings.bazel, context.journal.progress)
        context.journal.note_input(f"tensorflow {version} source", sha256)
        if not cache.has(checksum):
            context.journal.progress(f"Fetching the source of TensorFlow {version}")
            try:
                deque(Download(cache, read_location(source_location(settings.bazel, version)), checksum), maxlen=0)
            except DownloadError as error:
                message = f"The source of TensorFlow {version} {error}. Check TFFARM_BAZEL_TENSORFLOW_SOURCE."
                raise failed(FailureKind.DEPENDENCY, message) from error
        archive = cache.open(checksum)
        assert archive
        with archive:
            chunks = iter(lambda: archive.read(1 << 20), b"")
            outcome = self._shell.run(["sh", "-c", _UNPACK], env={"PATH": self._bazel.search_path}, stdin=chunks)
        if not outcome.succeeded:
            message = f"The source of TensorFlow {version} is no tar archive."
            raise failed(FailureKind.DEPENDENCY, message, outcome.output)

    def patch(self, patches: Iterable[tuple[str, bytes]]) -> None:
        argv = [f"{self._bazel.programs}/patch", "--strip=1", "--forward", "--batch", "--no-backup-if-mismatch"]
        for name, text in patches:
            outcome = self._shell.run(argv, cwd=SOURCES, stdin=[text])
            if not outcome.succeeded:
                raise failed(FailureKind.COMPILE, f"The patch {name} does not apply.", outcome.output)

    def text(self, path: str) -> str:
        """Return the text of a file, which is empty if there is none."""
        return self._shell.read(["cat", path], cwd=SOURCES).decode(errors="replace")

    def configs(self) -> list[str]:
        """Return the names that `--config` takes."""
        return re.findall(r"^(?:build|common):(\w+)", self.text(".bazelrc"), re.MULTILINE)

    def links_by_pywrap(self) -> bool:
        """Return whether its libraries are by default cut from the one link of its Python extensions, as from 2.20."""
        return bool(re.search(r"(?m)^(build|common) +--repo_env[= ]USE_PYWRAP_RULES=\"?\w", self.text(".bazelrc")))

    def has_wheel_rule(self) -> bool:
        """Return whether Bazel packs the wheel, as from 2.17. Before, it makes a script that does."""
        return bool(re.search(r'name = "wheel"', self.text(f"{PIP_PACKAGE}/BUILD")))
