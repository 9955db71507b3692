"""The attachments of a build of the kind `compile-commands`, as the worker writes them and the client reads them."""

from pydantic import BaseModel, TypeAdapter

DATABASE = "compile_commands.json"

HEADERS = ".tffarm-headers"
"""In a command, `.tffarm-headers/N` stands for the folder into which the attachment `headers-N.tar.gz` is unpacked."""


class CompileCommand(BaseModel, frozen=True):
    """One entry of a JSON compilation database. As the farm gives it, `directory` is ".", the top of the sources."""

    directory: str
    file: str
    arguments: list[str]


COMMANDS = TypeAdapter(list[CompileCommand])


def headers_archive(number: int | str) -> str:
    return f"headers-{number}.tar.gz"
