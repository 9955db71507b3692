"""Git addresses, spelled as pip takes them or as `git clone` does."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import parse_qsl, unquote

from tffarm.errors import InvalidInputError

_URL = re.compile(r"((?:https?|ssh|git|file)://[^/]*)(/.*)", re.IGNORECASE)
_LIKE_SCP = re.compile(r"(\w[\w.-]*@\w[\w.-]*:|\w[\w.-]+:(?=[^@]*\.git(?:$|[@#])))(?!:|//)(.+)")
_ANY_URL = re.compile(r"(git\+)?[a-z][a-z0-9+.-]*://|git\+.*:", re.IGNORECASE)
_USER = re.compile(r"\b([a-z][a-z0-9+.-]{0,30}://)([^/\s]*)@", re.IGNORECASE)
# A colon that no port follows, in a host that ends before the @.
_CUT_PASSWORD = re.compile(r"(git\+)?https?://(?!\[)[^/?#@:]*:(?!\d*[/?#])[^/?#@]*[/?#].*@", re.IGNORECASE)
_ARCHIVE = re.compile(r"\.(zip|tgz|tar(\.\w+)?)$")
_REF = re.compile(r"[^-+\s:~^?*\[\\][^\s:~^?*\[\\]*")


@dataclass(frozen=True, kw_only=True)
class GitAddress:
    url: str
    """What git is given, with any credentials."""
    ref: str | None = None
    subdirectory: str | None = None

    @property
    def public_url(self) -> str:
        return public_address(self.url)


def parse_git_address(text: str) -> GitAddress | None:
    """Parse `git+URL[@REF][#subdirectory=FOLDER]`, where `git+` is optional. Return None if the text is a path."""
    if _CUT_PASSWORD.match(text):
        # Git would take the password for a part of the path, and print it. So the address is not repeated.
        raise InvalidInputError("In the password of a git address, write / as %2F, ? as %3F and # as %23.")
    location, _, fragment = text.removeprefix("git+").partition("#")
    match = _URL.fullmatch(location) or _LIKE_SCP.fullmatch(location)
    shown = repr(without_credentials(text))
    if not match or not text.isprintable():
        if _ANY_URL.match(text):
            raise InvalidInputError(f"{shown} is no git address. Write one such as git+https://host/repo.git@REF.")
        return None
    host, path = match.groups()
    # A branch may have an @ in its name, and so may a folder above the repository.
    named = re.fullmatch(r"(.*?\.git/?)(?:@(.*))?", path) or re.fullmatch(r"(.*[^/])@(.*)", path)
    path, ref = (named[1], named[2] and unquote(named[2])) if named else (path, None)
    if ref is not None and not (_REF.fullmatch(ref) and ref.isprintable()):
        raise InvalidInputError(f"In {shown}, {ref!r} is not the name of a branch, a tag or a commit.")
    if _ARCHIVE.search(path) and not text.startswith("git+"):
        raise InvalidInputError(f"{shown} is an archive. Download it and name the file, or give a git address.")
    return GitAddress(url=host + path, ref=ref, subdirectory=_subdirectory(fragment, shown))


def public_address(url: str) -> str:
    """Return an address without its credentials, and without its query, which may hold a token too."""
    return without_credentials(url.partition("?")[0])


def without_credentials(text: str) -> str:
    """Remove the user and the password from each address in a text. A token is often the user, but not with SSH."""

    def public(match: re.Match[str]) -> str:
        scheme, user = match[1], match[2].partition(":")[0]
        return f"{scheme}{user}@" if scheme.lower().endswith("ssh://") else scheme

    return _USER.sub(public, text)


def _subdirectory(fragment: str, shown: str) -> str | None:
    options = dict(parse_qsl(fragment.replace("+", "%2B"), keep_blank_values=True))
    # pip's `egg` only names the package.
    if unknown := options.keys() - {"subdirectory", "egg"}:
        raise InvalidInputError(
            f"{shown} has #{min(unknown)}. A branch goes after an @, and a folder after #subdirectory=."
        )
    folder = PurePosixPath(options.get("subdirectory", ""))
    if folder.is_absolute() or {"..", ".git"} & set(folder.parts) or not str(folder).isprintable():
        raise InvalidInputError(f"The subdirectory of {shown} must be a folder of the repository.")
    return str(folder) if folder.parts else None
