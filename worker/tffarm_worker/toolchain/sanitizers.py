"""Installing what AddressSanitizer and UBSan builds need, and hiding the sanitizer from TensorFlow's headers."""

import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.driver.config import DriverConfig

# Under AddressSanitizer, Abseil's hash tables get more fields, and Abseil and protobuf poison memory that TensorFlow's
# own copies of them then use. Only these two libraries ask the compiler about it for such an end.
_LIBRARIES = ("absl", "google/protobuf")
_DETECTION = re.compile(rb"\b(address_sanitizer|__SANITIZE_ADDRESS__)\b")


def prepare_sanitizer_runtimes(tools: BuildTools) -> PurePosixPath:
    """Return the sandbox's folder with libasan and libubsan."""
    return tools.path(tools.packages("extras/sanitizers")) / "lib"


def sanitizer_libraries(tools: BuildTools) -> dict[str, list[str]]:
    """Return the sandbox's paths of the runtimes that a binary may need, by soname."""
    folder = tools.packages("extras/sanitizers") / "lib"
    return {path.name: [str(tools.path(path))] for name in ("asan", "ubsan") for path in folder.glob(f"lib{name}.so.?")}


def with_sanitizer_headers(config: DriverConfig, tools: BuildTools, release: UnpackedRelease) -> DriverConfig:
    """Return the configuration that can compile with `-fsanitize`. Without that flag it compiles the same programs."""
    unaware = str(tools.path(_prepare_unaware_headers(tools, release)))
    folders = list(config.tensorflow_include_dirs)
    folders.insert(folders.index(str(tools.path(release.include_dir))), unaware)
    last = list(config.last_include_dirs)
    if not config.gcc:
        last.insert(0, str(tools.path(tools.packages("extras/sanitizer-headers")) / "lib/clang/18/include"))
    return replace(config, sanitizer_include_dirs=folders, last_include_dirs=last)


def _prepare_unaware_headers(tools: BuildTools, release: UnpackedRelease) -> Path:
    """Return a folder with a copy of each header that detects AddressSanitizer, which asks about another name."""

    def make(folder: Path) -> None:
        for path in (path for name in _LIBRARIES for path in (release.include_dir / name).rglob("*") if path.is_file()):
            text, count = _DETECTION.subn(rb"tffarm_hidden_\1", path.read_bytes())
            if count:
                copy = folder / path.relative_to(release.include_dir)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(text)

    return tools.derived("sanitizer-unaware", release, make)
