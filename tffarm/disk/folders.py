"""Where a user's farm keeps its data. Commands need this without the time that it takes to load the settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_data_path

from tffarm.errors import FarmError


def default_data_dir() -> Path:
    return user_data_path("tffarm")


@contextmanager
def using_data_dir(folder: Path, kind: type[FarmError] = FarmError) -> Iterator[None]:
    """Create the data folder. If that or the block cannot write, raise an error that says how to name another."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield
    except OSError as error:
        cause = f"Cannot use {error.filename} for the farm's data: {error.strerror}."
        raise kind(f"{cause} TFFARM_DATA_DIR names another folder.") from error
