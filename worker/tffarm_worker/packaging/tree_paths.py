"""Where in a project's tree its artifacts belong, if their names do not say. A stage keeps that as an attachment."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import TypeAdapter

from tffarm_worker.context.build import OutputFile

_ATTACHMENT = "tree-paths.json"
_PATHS = TypeAdapter(dict[str, str])


def save_tree_paths(paths: Mapping[str, str], scratch: Path) -> OutputFile:
    """Return the attachment that holds these paths, which are given by artifact name."""
    (scratch / _ATTACHMENT).write_bytes(_PATHS.dump_json(dict(paths)))
    return OutputFile(_ATTACHMENT, scratch / _ATTACHMENT, None)


def tree_paths(outputs: Iterable[OutputFile]) -> dict[str, str]:
    """Return the path of each artifact, by name. Unless an attachment says otherwise, that is the name itself."""
    names, paths = [], {}
    for output in outputs:
        if output.link_check:
            names.append(output.name)
        elif output.name == _ATTACHMENT:
            paths = _PATHS.validate_json(output.path.read_bytes())
    return {name: paths.get(name, name) for name in names}
