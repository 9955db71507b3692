"""The names that an artifact may have. A name is a relative path, which a download repeats on the user's machine."""

import re

FILE_NAME = re.compile(r"\w[\w .+@=,-]{0,200}")

# A run path cannot hold a colon or a dollar sign. Build systems do use hidden folders, such as libtool's .libs.
_FOLDER = re.compile(r"\.?\w[\w .+@=,-]{0,200}")
_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 1024


def is_artifact_name(name: str) -> bool:
    """Return whether the name stays inside the folder that it is joined to, and outside any Git repository's data."""
    *folders, file = name.split("/")
    return (
        bool(FILE_NAME.fullmatch(file))
        and all(_FOLDER.fullmatch(folder) and folder.lower().rstrip(". ") != ".git" for folder in folders)
        and all(len(part.encode()) <= _MAX_NAME_BYTES for part in (*folders, file))
        and len(name.encode()) <= _MAX_PATH_BYTES
    )
