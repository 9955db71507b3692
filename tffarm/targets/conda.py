"""Solving and installing conda packages. No package's scripts are ever run."""

import asyncio
import os
import struct
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from rattler import (
    BuildString,
    Channel,
    Client,
    Gateway,
    GenericVirtualPackage,
    MatchSpec,
    PackageName,
    PackageRecord,
    RepoDataRecord,
    Subdir,
    Version,
    install,
    solve,
)
from rattler.exceptions import GatewayError, InstallerError, InvalidMatchSpecError, SolverError

from tffarm.disk.tools import Progress, Tools
from tffarm.errors import InvalidInputError, UnavailableError
from tffarm.targets.packages import PackageSet, Pin

# Virtual packages for the oldest systems that TensorFlow's wheels run on, so that no solution needs a newer one.
_VIRTUAL_PACKAGES = {
    "linux": {"__unix": "0", "__linux": "3.10", "__glibc": "2.17"},
    "osx": {"__unix": "0", "__osx": "12.0"},
}
_CHECK_SETTINGS = "Check the network, TFFARM_CONDA_CHANNEL and SSL_CERT_FILE."


def solve_packages(
    specs: Sequence[str], subdir: str, channel: str, *, dependencies: bool = True, glibc: str | None = None
) -> tuple[str, ...]:
    """Return the pins (`subdir/filename#sha256`) of the newest packages that satisfy `specs`."""
    solved = solve_records(specs, subdir, channel, {"__glibc": glibc} if glibc else {})
    return pins_of(record for record in solved if dependencies or any(MatchSpec(s).matches(record) for s in specs))


def solve_records(specs: Sequence[str], subdir: str, channel: str, machine: Mapping[str, str]) -> list[RepoDataRecord]:
    """Return the newest packages that satisfy `specs`.

    `machine` has more virtual packages by name, each as a version and perhaps a build string.
    """
    virtual = []
    for name, value in {**_VIRTUAL_PACKAGES[subdir.partition("-")[0]], **machine}.items():
        version, _, build = value.partition(" ")
        virtual.append(GenericVirtualPackage(PackageName(name), Version(version), BuildString(build or "0")))
    try:
        return asyncio.run(
            solve(
                [Channel(channel)],
                [MatchSpec(spec) for spec in specs],
                gateway=Gateway(client=Client.default_client()),
                platforms=[Subdir(subdir), Subdir("noarch")],
                virtual_packages=virtual,
            )
        )
    except (InvalidMatchSpecError, SolverError) as error:
        raise InvalidInputError(f"The packages {', '.join(specs)} cannot be installed for {subdir}: {error}") from error
    except GatewayError as error:
        raise UnavailableError(f"Cannot read the conda channel. {_CHECK_SETTINGS}") from error


def list_records(name: str, subdir: str, channel: str) -> list[RepoDataRecord]:
    """Return every build of one package."""
    gateway = Gateway(client=Client.default_client())
    try:
        found = asyncio.run(gateway.query([Channel(channel)], [Subdir(subdir)], [name], recursive=False))
    except GatewayError as error:
        raise UnavailableError(f"Cannot read the conda channel. {_CHECK_SETTINGS}") from error
    return [record for records in found for record in records]


def pins_of(records: Iterable[RepoDataRecord]) -> tuple[str, ...]:
    return tuple(sorted(f"{one.subdir}/{one.file_name}#{one.sha256.hex()}" for one in records if one.sha256))


def install_packages(packages: PackageSet, channel: str, tools: Tools, progress: Progress) -> Path:
    """Return the prefix in the tools folder that holds exactly these packages, installing them if necessary."""
    name = f"packages/{packages.label}"

    def make(prefix: Path) -> None:
        progress(f"Installing {packages.name}: {len(packages.packages)} packages")
        install_into(prefix, packages, channel, tools, seen_as=tools.path_in_sandbox(tools.path(name)))
        revive_bytecode(prefix)

    return tools.ensure(name, make, progress, evictable=True)


def install_into(prefix: Path, packages: PackageSet, channel: str, tools: Tools, *, seen_as: PurePosixPath) -> None:
    """Install packages in an empty folder. `seen_as` is written into the files that record their own prefix."""
    address = Channel(channel).base_url
    try:
        asyncio.run(
            install(
                [record_of(pin, address) for pin in packages.packages],
                prefix,
                cache_dir=tools.package_cache,
                execute_link_scripts=False,
                show_progress=False,
                client=Client.default_client(),
                alternative_target_prefix=seen_as,
            )
        )
    except InstallerError as error:
        raise UnavailableError(f"Cannot install {packages.name}: {error}. {_CHECK_SETTINGS}") from error


def revive_bytecode(prefix: Path) -> None:
    """Give Python's own modules the times that their bytecode records.

    In conda-forge's packages, half of them are a second later. A sandbox cannot write new bytecode, so every start of
    Python would compile those again.
    """
    for bytecode in prefix.glob("lib/python3*/**/__pycache__/*.pyc"):
        source = bytecode.parent.with_name(f"{bytecode.name.partition('.')[0]}.py")
        with suppress(FileNotFoundError, struct.error):
            seconds, size = struct.unpack_from("<8xII", bytecode.read_bytes())
            status = source.stat()
            if (int(status.st_mtime), status.st_size) == (seconds + 1, size):
                os.utime(source, (seconds, seconds))


def record_of(pin: str, channel_address: str) -> RepoDataRecord:
    """Return the repodata record that rattler needs to install a pinned package."""
    parts = Pin.parse(pin)
    package = PackageRecord(
        parts.name,
        parts.version,
        BuildString(parts.build),
        0,
        parts.subdir,
        sha256=bytes.fromhex(parts.sha256),
    )
    return RepoDataRecord(package, parts.file, f"{channel_address}{parts.subdir}/{parts.file}", channel_address)
