"""Where a user's farm keeps its data. Commands need this without the time that it takes to load the settings."""

from pathlib import Path

from platformdirs import user_data_path


def default_data_dir() -> Path:
    return user_data_path("tffarm")
