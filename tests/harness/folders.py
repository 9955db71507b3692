"""Folders of sources, as users have them."""

import subprocess

GIT = "git -c user.name=test -c user.email=test@example.invalid -c protocol.file.allow=always"


def write(folder, files, setup=""):
    """Write files, and then run a line of the shell among them."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    subprocess.run(setup, shell=True, cwd=folder, check=True)
    return folder


def library(path, value, soname=None, *, function="vendor", flags=""):
    """Return the command that makes a shared library whose function returns this expression."""
    source = f"int deeper(void); int {function}(void) {{ return {value}; }}"
    return f"echo '{source}' | gcc -shared -fPIC -xc - -o {path} {f'-Wl,-soname,{soname}' if soname else ''} {flags}"
