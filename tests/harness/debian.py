"""Debian's packages, of any release, fetched by apt without touching the machine's own state."""

import subprocess


def apt_get(folder, kind, suite, *components):
    """Return the `apt-get` command for one release on the machine's mirror. It keeps its lists in `folder`."""
    for part in ("lists/partial", "cache/archives/partial"):
        (folder / part).mkdir(parents=True)
    command = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    mirror = subprocess.check_output(command, text=True).split()[0]
    (folder / "sources.list").write_text(f"{kind} [trusted=yes] {mirror} {suite} {' '.join(components)}\n")
    (folder / "status").touch()
    paths = {
        "Etc::sourcelist": "sources.list",
        "Etc::sourceparts": "none",
        "State::lists": "lists",
        "State::status": "status",
        "Cache": "cache",
    }
    apt = ["apt-get", *(f"-oDir::{name}={folder / path}" for name, path in paths.items())]
    subprocess.run([*apt, "update"], check=True, timeout=300)
    return apt
