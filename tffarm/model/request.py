"""What a user asks for. docs/requests.md describes each field."""

import base64
import binascii
import re
import tomllib
from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, ValidationError, model_validator
from pydantic_core import ErrorDetails

from tffarm.errors import InvalidInputError
from tffarm.model.artifact_names import is_artifact_name
from tffarm.model.kinds import KINDS
from tffarm.model.parsing import MAX_PROBLEMS, Line, RequestModel, Word, Words, describe_problem, matching
from tffarm.model.wheel_request import WheelOptions
from tffarm.platforms import Platform
from tffarm.sources.file_names import PROJECT_FILE
from tffarm.sources.git_addresses import public_address
from tffarm.targets.origins import CONDA_DISTRIBUTION, is_conda

SourceOutput = Literal["framework", "framework-archive", "archive", "wheel"]
"""Only a build from source makes a wheel of TensorFlow."""
_Model = TypeVar("_Model", bound=RequestModel)

NO_TESTS: dict[str, Any] = {"test_command": None, "test_requires": None}
"""The fields that turn off the tests of a tffarm.toml."""
TENSORFLOW_FIELDS = ("tensorflow", "distribution", "python", "conda_build", "against_build", "against_upload")
"""The fields that choose the TensorFlow to build for."""

_NO_TENSORFLOW = f"`tensorflow` is required. Set it in the request, with --tensorflow or in {PROJECT_FILE}."
_DECIDED_BY_AN_UPLOAD = (*TENSORFLOW_FIELDS, "platform")

if TYPE_CHECKING:
    KindName = str
else:
    KindName = Literal[tuple(dict.fromkeys(kind.requested_as for kind in KINDS.values() if kind.requested_as))]


def _one_of_an_axis(value: object) -> object:
    """Return the only value of a list. The command line builds a longer one as a matrix, with a request for each."""
    if not isinstance(value, list):
        return value
    if not value:
        raise ValueError("the list is empty; name a value in it, or leave it out")
    if any(one != value[0] for one in value):
        raise ValueError("a request builds one target, so name one of this list in it. `tffarm build` builds them all")
    return value[0]


def _cuda(value: object) -> object:
    if value is True:
        raise ValueError('write "auto", or a version such as "12.4"')
    return None if value is False or value == "cpu" else value


def _wheel(value: object) -> object:
    return ({} if value else None) if isinstance(value, bool) else value


def _test_command(value: object) -> object:
    return None if value == "" else value


def pip_requirement(text: str) -> str:
    """Return an entry of `test_requires` in its usual spelling: a requirement, `-r FILE`, `.` or `.[extra]`."""
    if file := re.fullmatch(r"\s*(?:-r\s*|--requirement[\s=]+)(\S+)\s*", text):
        return f"-r {file[1]}"
    if own := re.fullmatch(r"\s*(?:-e\s*)?\./?(\[[^\]]*\])?\s*", text):
        return "." + pip_requirement(f"package{own[1] or ''}").removeprefix("package")
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise ValueError(f"{text[:100]!r} is no requirement; write one such as pytest or scipy>=1.11") from None
    if requirement.url:
        raise ValueError(f"{requirement.name} has an address, and requirements come only from the package index")
    return str(requirement)


def _library_path(name: str) -> str:
    if not is_artifact_name(f"{name}.so"):
        raise ValueError(f"{name[:100]!r} is too long, or leads into .git")
    return name


LibraryName = Annotated[
    str,
    matching(
        r"(\.?\w[\w .+-]{0,99}/)*\w[\w .+-]{0,99}",
        "use up to 100 letters, digits, spaces and . _ + -, after any folders, as in pkg/ops/_warp",
    ),
    AfterValidator(_library_path),
]
PipRequirement = Annotated[Line, AfterValidator(pip_requirement)]
Script = Annotated[str, Field(min_length=1, max_length=65536)]
UploadId = Annotated[str, matching(r"[0-9a-f]{64}", "write the whole id that the upload was answered with")]
CpuFlag = Annotated[str, matching(r"-m[A-Za-z0-9_.=+-]{1,100}", "write one -m flag, such as -mavx2")]


class Override(RequestModel):
    srcs: Words = Field(min_length=1)
    flags: Words = []
    language: Literal["c", "c++", "cuda"] | None = None


class Library(RequestModel):
    name: LibraryName
    srcs: Words = Field(min_length=1)
    exclude: Words = []
    include_dirs: Words = []
    defines: Words = []
    cxx_flags: Words = []
    nvcc_flags: Words = []
    link: Words = []
    packages: Words = []
    overrides: list[Override] = Field(default=[], max_length=1000)


class InlineSources(RequestModel):
    files: dict[str, str]


class InlinePatch(RequestModel):
    """A patch that is no file of the sources. One that is not UTF-8 comes as `base64`."""

    name: Line
    text: str | None = None
    base64: str | None = None

    @classmethod
    def of(cls, name: str, content: bytes) -> Self:
        try:
            return cls.parse({"name": name, "text": content.decode()})
        except UnicodeDecodeError:
            return cls.parse({"name": name, "base64": base64.b64encode(content).decode()})

    @property
    def content(self) -> bytes:
        if self.base64 is None:
            return (self.text or "").encode(errors="replace")
        try:
            return base64.b64decode(self.base64.encode(errors="replace"))
        except binascii.Error as error:
            raise InvalidInputError(f"The `base64` of the patch {self.name} is damaged: {error}.") from error

    @model_validator(mode="after")
    def _has_one_content(self) -> Self:
        if (self.text is None) == (self.base64 is None):
            raise ValueError("give either `text` or `base64`")
        return self


Patch = Annotated[
    Annotated[Line, Tag("path")] | Annotated[InlinePatch, Tag("inline")],
    Discriminator(lambda value: "inline" if isinstance(value, dict | InlinePatch) else "path"),
]
Patches = Annotated[list[Patch], Field(max_length=2000)]


class ClaimedOrigin(RequestModel):
    address: Annotated[Line, AfterValidator(public_address)]
    commit: Annotated[str, matching(r"[0-9a-f]{40}|[0-9a-f]{64}", "write the commit's whole hash")]
    subdirectory: Line | None = None


class FromSource(RequestModel):
    cudnn: Annotated[str, matching(r"[0-9]{1,2}(\.[0-9]{1,3}){0,3}", "write a version such as 9.3.0")] | None = None
    cpu_flags: list[CpuFlag] = Field(["-mavx"], max_length=100)
    cxx11_abi: bool = True
    monolithic: bool = False
    jni: bool = False
    patches: Words = []


class BuildRequest(RequestModel, json_schema_extra={"examples": [{"tensorflow": "2.19.1"}]}):
    kind: KindName | None = None
    tensorflow: Annotated[Word, BeforeValidator(_one_of_an_axis)] = Field("", examples=["2.19.1"])
    """Empty only with `against_upload`, until planning has looked that up."""
    cuda: Annotated[Word | None, BeforeValidator(_cuda), BeforeValidator(_one_of_an_axis)] = None
    distribution: Word | None = None
    conda_build: Annotated[str, matching(r"[A-Za-z0-9_.+]{1,100}", "write one such as cpu_py311h690c71f_0")] | None = (
        None
    )
    platform: Annotated[Word, BeforeValidator(_one_of_an_axis)] = Platform.LINUX_X86_64.value
    gpu_architectures: Annotated[list[Word], Field(min_length=1, max_length=64)] | None = None
    cuda_compiler: Literal["nvcc", "clang"] = "nvcc"
    sources: InlineSources | None = None
    libraries: Annotated[list[Library], Field(min_length=1, max_length=100)] | None = None
    packages: Words | None = None
    compiler: Literal["clang", "gcc"] | None = None
    patches: Patches | None = None
    command: Script | None = None
    artifacts: Annotated[Words, Field(min_length=1)] | None = None
    python: Annotated[str, matching(r"[23]\.[0-9]{1,2}", 'write a version such as "3.11"')] | None = None
    test_command: Annotated[Script | None, BeforeValidator(_test_command)] = None
    test_requires: Annotated[list[PipRequirement], Field(max_length=200)] | None = None
    wheel: Annotated[WheelOptions | None, BeforeValidator(_wheel)] = None
    outputs: Annotated[list[SourceOutput], Field(min_length=1)] | None = None
    targets: Words | None = None
    tests: Words | None = None
    from_source: FromSource | None = None
    against_build: Word | None = None
    against_upload: UploadId | None = None
    origin: ClaimedOrigin | None = None

    @property
    def record(self) -> dict[str, Any]:
        """The fields that were given, as a build shows them: without the sources, and with each patch by its name."""
        fields = self.model_dump(mode="json", exclude_unset=True, exclude={"sources", "patches"})
        names = [patch if isinstance(patch, str) else patch.name for patch in self.patches or []]
        return fields | {"patches": names} if names else fields

    @property
    def is_for_conda(self) -> bool:
        return is_conda(self.distribution)

    @model_validator(mode="after")
    def _conda_build_is_for_conda(self) -> Self:
        if self.conda_build and not self.is_for_conda:
            raise ValueError(f'`conda_build` needs `distribution` "{CONDA_DISTRIBUTION}"')
        return self

    @model_validator(mode="after")
    def _library_names_differ(self) -> Self:
        names = [library.name for library in self.libraries or []]
        repeated = {name for name in names if names.count(name) > 1}
        if repeated:
            raise ValueError(f"two libraries are named {min(repeated)}")
        for file in (f"{name.removesuffix('.so')}.so" for name in names):
            if any(name.startswith(f"{file}/") for name in names):
                raise ValueError(f"{file} is both a library and the folder of another")
        return self


class _PatchesOnly(RequestModel):
    patches: Patches | None = None


_NESTED: dict[str, type[RequestModel]] = {
    "overrides": Override,
    "libraries": Library,
    "from_source": FromSource,
    "patches": InlinePatch,
    "origin": ClaimedOrigin,
    "wheel": WheelOptions,
}


def parse_request(fields: Mapping[str, Any], project_file: bytes | None = None) -> BuildRequest:
    """Validate a request's fields, which override those of the sources' tffarm.toml."""
    defaults = _project_fields(project_file)
    if fields.get("against_upload"):
        defaults = {name: value for name, value in defaults.items() if name not in _DECIDED_BY_AN_UPLOAD}
    given = {**defaults, **fields}
    is_named = "tensorflow" in given or given.get("against_upload")
    return _validate(BuildRequest, fields, defaults, [] if is_named else [_NO_TENSORFLOW])


def parse_patches(fields: Mapping[str, Any], project_file: bytes | None) -> list[str | InlinePatch]:
    """Return the patches for the request's own sources. They may mend the tffarm.toml, so nothing else is validated."""
    defaults = _project_fields(project_file)
    if fields.get("from_source", defaults.get("from_source")) is not None:
        return []
    given, in_file = ({"patches": one["patches"]} if "patches" in one else {} for one in (fields, defaults))
    return _validate(_PatchesOnly, given, in_file).patches or []


def _project_fields(project_file: bytes | None) -> dict[str, Any]:
    try:
        defaults = tomllib.loads(project_file.decode("utf-8-sig")) if project_file else {}
    except ValueError as error:
        raise InvalidInputError(f"{PROJECT_FILE} is not valid UTF-8 TOML: {error}") from error
    if "sources" in defaults:
        raise InvalidInputError(f"{PROJECT_FILE} cannot hold `sources`: they are the files beside it.")
    if "origin" in defaults:
        raise InvalidInputError(f"{PROJECT_FILE} cannot hold `origin`: whoever clones the sources gives it.")
    if "wheel" in defaults:
        raise InvalidInputError(f"{PROJECT_FILE} cannot hold `wheel`: ask for one with --wheel.")
    return defaults


def _validate(
    model: type[_Model], fields: Mapping[str, Any], defaults: Mapping[str, Any], problems: Sequence[str] = ()
) -> _Model:
    """Validate the fields. `problems` are those that were found already, which are told with any others."""
    try:
        parsed = model.model_validate({**defaults, **fields})
    except ValidationError as error:
        from_file = defaults.keys() - fields.keys()
        sentences = [_describe(problem, from_file) for problem in error.errors()[:MAX_PROBLEMS]]
        raise InvalidInputError(" ".join([*problems, *sentences])) from error
    if problems:
        raise InvalidInputError(" ".join(problems))
    return parsed


def parse_inline_sources(value: object) -> InlineSources:
    try:
        return InlineSources.model_validate(value)
    except ValidationError as error:
        raise InvalidInputError('`sources` must be {"files": {"path": "text"}}, or sent as an archive.') from error


def _describe(problem: ErrorDetails, from_file: Container[object]) -> str:
    """Describe one validation error. `from_file` holds the fields whose values came from tffarm.toml."""
    location = problem["loc"]
    owner = next((model for name, model in _NESTED.items() if name in location[:-1]), BuildRequest)
    sentence = describe_problem(problem, owner)
    return f"In {PROJECT_FILE}, {sentence}" if location and location[0] in from_file else sentence
