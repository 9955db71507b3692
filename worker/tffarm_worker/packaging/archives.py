"""Writing libtensorflow's archives. The same files always give the same bytes."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from isal import igzip_threaded

from tffarm.disk.tar import Link, Member, write_tar
from tffarm.disk.tools import Progress
from tffarm.linkcheck.check import check_binary
from tffarm.linkcheck.report import LinkCheck
from tffarm.linkcheck.target import Against
from tffarm.model.names import Output, artifact_name
from tffarm.platforms import Platform
from tffarm.results import FailureKind
from tffarm.targets.conda_licences import LICENCES
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.packaging.consumers import PRIVATE_FOLDER, consumer_files
from tffarm_worker.verify.verdicts import require_links

Entries = Mapping[str, str | Path | Link]
"""An archive's members by path. Each is a text, a file of this machine, or a symbolic link."""

_LARGE_BYTES = 10 << 20
_LICENCES = {"LICENSE": "include/LICENSE", "THIRD_PARTY_TF_C_LICENSES": "THIRD_PARTY_NOTICES.txt"}


def library_names(stem: str, version: str, platform: Platform) -> list[str]:
    """Return a library's full file name, its soname, and the name that a linker looks for."""
    numbers = re.findall(r"\d+", version)[:3]
    return [platform.library_name(stem, ending) for ending in (".".join(numbers), numbers[0], None)]


def library_entries(library: Path, stem: str, version: str, platform: Platform) -> Entries:
    file, soname, plain = library_names(stem, version, platform)
    return {f"lib/{file}": library, f"lib/{soname}": Link(file), f"lib/{plain}": Link(soname)}


def check_unpacked(scratch: Path, platform: Platform, libraries: Entries, name: str) -> LinkCheck:
    """Link-check one of the libraries, laid out as they will be when unpacked and with no TensorFlow installed."""
    folder = scratch / f"{name}.unpacked"
    for path, content in libraries.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).symlink_to(content.target if isinstance(content, Link) else content)
    against = Against.standalone(platform=platform)
    return require_links(check_binary(folder / "lib" / name, against))


def pack_archive(
    context: BuildContext, release: UnpackedRelease, output: Output, libraries: Entries, report: LinkCheck
) -> OutputFile:
    """Write the archive of these libraries, with the release's headers and licences."""
    platform = context.plan.target.platform
    name = artifact_name(output, platform)
    with context.journal.step(f"pack {name}", FailureKind.INFRASTRUCTURE):
        trees = (release.include_dir, release.package_dir / LICENCES)
        texts = [Path(folder, file) for tree in trees for folder, _, files in os.walk(tree) for file in files]
        entries = {**libraries, **{str(path.relative_to(release.package_dir)): path for path in texts}}
        entries |= {name: path for name, file in _LICENCES.items() if (path := release.package_dir / file).exists()}
        entries |= consumer_files(release, platform, has_c_api=output == "archive")
        _write(entries, context.scratch / name, context.settings.build_cpus, context.journal.progress)
    return OutputFile(name, context.scratch / name, report)


def _write(entries: Entries, destination: Path, threads: int, progress: Progress) -> None:
    def members() -> Iterator[Member]:
        for name, content in sorted(entries.items()):
            if isinstance(content, Path) and content.stat().st_size > _LARGE_BYTES:
                progress(f"Packing {name}: {content.stat().st_size >> 20} MB")
            yield Member(name, content, 0o755 if re.fullmatch(rf"lib/({PRIVATE_FOLDER}/)?[^/]+", name) else 0o644)

    with igzip_threaded.open(destination, "wb", compresslevel=1, threads=threads) as compressed:
        write_tar(members(), compressed)
