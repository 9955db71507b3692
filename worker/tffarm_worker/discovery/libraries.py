"""Discovering a tree's libraries in the build's sandbox."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tffarm.farm.planning.libraries import LibraryPlanner
from tffarm.farm.planning.op import Discovery
from tffarm.linkcheck.rules.wording import listing
from tffarm.model.flag_warnings import ignored_flag
from tffarm.model.plan import LibraryPlan, Unit
from tffarm.model.request import Library
from tffarm.sources.tree import SourceTree
from tffarm.targets.packages import pinned_sets
from tffarm_worker.compile.compilations import Compilation
from tffarm_worker.compile.object_symbols import ObjectSymbols, read_symbols
from tffarm_worker.compile.objects import compile_all, compile_each
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.failures import failed_to_compile
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.discovery import findings
from tffarm_worker.discovery.externals import Externals, open_externals
from tffarm_worker.discovery.partition import FileSet, library_names
from tffarm_worker.discovery.python_names import as_python_expects
from tffarm_worker.discovery.search import Search, SearchResult
from tffarm_worker.discovery.survey import OPENMP, Survey

PlanCompilations = Callable[[Sequence[LibraryPlan]], list[list[Compilation]]]

_BLAMES_OPENMP = re.compile(r"OpenMP|pragma omp")


@dataclass(frozen=True, kw_only=True)
class _Attempt:
    defines: list[str]
    compilations: dict[str, Compilation]
    result: SearchResult

    @property
    def links(self) -> bool:
        return not (self.result.errors or self.result.unresolved)


class LibraryFinder:
    """Finds the libraries of one build. It describes them as a request would, and plans them as the API would."""

    def __init__(
        self,
        context: BuildContext,
        shell: Shell,
        tree: SourceTree,
        whole: LibraryPlan,
        discovery: Discovery,
        plan_compilations: PlanCompilations,
    ) -> None:
        """`whole` is the library of all the sources."""
        self._context = context
        self._shell = shell
        self._tree = tree
        self._whole = whole
        self._discovery = discovery
        self._plan_compilations = plan_compilations
        platform, cuda = context.plan.target.platform, context.plan.cuda
        self._planner = LibraryPlanner(
            tree=tree, platform=platform, cuda=cuda, cudnn=discovery.cudnn, solve=lambda specs: whole.packages[0]
        )
        self._survey = self._take_survey(whole)
        if protos := self._survey.protos:
            self._survey = self._take_survey(self._generate_code(protos))
        self.candidates = self._plan_candidates(self._survey.switch_sets[0])
        """One library of every file that may be needed, each with its own flags."""

    def compile(self, candidates: Sequence[Compilation]) -> tuple[list[LibraryPlan], list[list[Compilation]]]:
        """Compile what is needed of the candidates. Return the libraries, and the compilations of each."""
        context = self._context
        prefixes = list(map(context.tools.packages, self._whole.packages))
        with open_externals(context.release(), prefixes, context.plan.target.platform) as externals:
            attempt = self._best_attempt(candidates, externals)
            result = attempt.result
            if result.errors:
                self._offer_a_start(attempt)
                raise failed_to_compile(result.errors, context.plan.target.tensorflow)
            named = self._name(result).items()
            libraries = [self._describe(name, files, attempt.defines, externals) for name, files in named]
        self._report(libraries, attempt)
        plans = self._planner.plan(libraries)
        compilations = [[attempt.compilations[unit.path] for unit in plan.units] for plan in plans]
        # A .proto brings those that it imports, even if it uses nothing of theirs.
        chosen = {path for files in result.libraries for path in files.files}
        imported = {one.source: one for own in compilations for one in own if one.source not in chosen}
        if imported:
            compile_all(context, self._shell, self._tree, list(imported.values()))
        return plans, compilations

    def _name(self, result: SearchResult) -> dict[str, FileSet]:
        if self._discovery.follows_python and (expected := as_python_expects(self._tree, result.groups)):
            return expected
        names = library_names(result.libraries) if len(result.libraries) > 1 else [self._whole.name]
        return dict(zip(names, result.libraries, strict=True))

    def _take_survey(self, whole: LibraryPlan) -> Survey:
        plan = self._context.plan
        has_openmp = f"openmp-{plan.target.platform}" in pinned_sets("cpu")
        return Survey(self._tree, whole, self._supplied_headers, has_cuda=bool(plan.cuda), has_openmp=has_openmp)

    def _generate_code(self, protos: Sequence[str]) -> LibraryPlan:
        """Add the code of these .proto files to the tree, and return the library of all the sources with it."""
        whole = self._whole
        srcs = [*self._survey.c_family, *protos]
        (planned,) = self._planner.plan(
            [Library.model_construct(name=whole.name, srcs=srcs, include_dirs=whole.include_dirs)]
        )
        for warning in self._planner.warnings:
            self._context.journal.warn(warning)
        self._plan_compilations([planned])
        return planned

    def _best_attempt(self, candidates: Sequence[Compilation], externals: Externals) -> _Attempt:
        """Search with the most of the project's device switches that it builds with."""
        first_set, *smaller_sets = self._survey.switch_sets
        first = self._attempt(candidates, first_set, externals)
        for number, defines in enumerate(smaller_sets if not first.links else [], 1):
            dropped = [macro for macro in first_set if macro not in defines]
            self._context.journal.progress(f"Trying again without {', '.join(dropped)}")
            (planned,) = self._plan_compilations([self._plan_candidates(defines)])
            # The first attempt may yet be the one to link, so its objects are kept.
            attempt = self._attempt([replace(one, stem=f"{one.stem}-{number}") for one in planned], defines, externals)
            if attempt.links:
                self._context.journal.warn(findings.switches_left_off(dropped, first.result))
                return attempt
        return first

    def _attempt(self, candidates: Sequence[Compilation], defines: list[str], externals: Externals) -> _Attempt:
        compilations = {compilation.source: compilation for compilation in candidates}
        search = Search(self._tree, self._survey, partial(self._compile, compilations), externals.defines)
        result = search.run()
        # A project that never turned OpenMP on may have pragmas that no compiler accepts.
        blamed = [path for path, text in {**result.errors, **result.broken}.items() if _BLAMES_OPENMP.search(text)]
        if serial := self._survey.ignore_pragmas(blamed):
            reason = f"with it, {listing(serial)} would not compile, so the loops there run on one thread"
            self._context.journal.warn(ignored_flag(OPENMP, reason))
            (planned,) = self._plan_compilations([self._plan_candidates(defines)])
            again = [replace(one, stem=compilations[one.source].stem) for one in planned]
            return self._attempt(again, defines, externals)
        return _Attempt(defines=defines, compilations=compilations, result=result)

    def _plan_candidates(self, defines: Sequence[str]) -> LibraryPlan:
        library = self._survey.library(self._whole.name, self._survey.sources, defines, merge_flags=False)
        return self._planner.plan([library.model_copy(update={"packages": self._discovery.packages})])[0]

    def _compile(self, compilations: dict[str, Compilation], paths: Sequence[str]) -> dict[str, ObjectSymbols | str]:
        chosen = [compilations[path] for path in paths]
        errors = compile_each(self._context, self._shell, self._tree, chosen)
        if len(self._survey.sources) == 1 and not self._discovery.packages and len(self._survey.switch_sets) == 1:
            # There is nothing to choose, so the commonest build is spared a copy out of the sandbox.
            return {path: errors.get(path, ObjectSymbols()) for path in paths}
        objects = {one.source: one.object for one in chosen if one.source not in errors}
        self._shell.copy_out({name: self._context.scratch / name for name in objects.values()})
        return {
            path: read_symbols((self._context.scratch / name).read_bytes()) for path, name in objects.items()
        } | errors

    def _supplied_headers(self, names: Collection[str]) -> set[str]:
        """Ask the compiler which of these headers it finds by itself."""
        asked = [name for name in sorted(names) if ">" not in name]
        text = "".join(f"#if __has_include(<{name}>)\n{number}\n#endif\n" for number, name in enumerate(asked))
        unit = Unit(path=self._whole.units[0].path, language="c++", flags=[])
        ((compilation,),) = self._plan_compilations([self._whole.model_copy(update={"units": [unit]})])
        output = bytearray()
        command = compilation.compiler.command(["-E", "-P", "-"])
        self._shell.run(command, cwd=SOURCES, stdin=[text.encode()], stdout=output.extend)
        return {asked[int(line)] for line in output.splitlines() if line.isdigit()}

    def _describe(self, name: str, files: FileSet, defines: Sequence[str], externals: Externals) -> Library:
        library = self._survey.library(name, sorted(files.files), defines, merge_flags=True)
        link = [*library.link, *externals.package_libraries(files.undefined)]
        return library.model_copy(update={"link": link, "packages": self._discovery.packages})

    def _offer_a_start(self, attempt: _Attempt) -> None:
        """Give the user a tffarm.toml to take a file out of, which may be a stale one that nobody builds."""
        if len(paths := attempt.result.likely_files) > 1:
            library = self._survey.library(self._whole.name, paths, attempt.defines, merge_flags=True)
            library = library.model_copy(update={"packages": self._discovery.packages})
            self._context.journal.warn(findings.libraries_guessed(findings.project_file([library], self._tree)))

    def _report(self, libraries: Sequence[Library], attempt: _Attempt) -> None:
        journal, result = self._context.journal, attempt.result
        for finding in findings.files_left_out(result, self._survey):
            journal.warn(finding)
        # What a CPU build goes without is the GPU's kernels, as it should.
        if self._context.plan.cuda and (blockers := self._survey.blocked_by(attempt.defines)):
            journal.warn(findings.switches_left_on(blockers))
        text = findings.project_file(libraries, self._tree)
        whole = self._whole
        plain = Library.model_construct(name=whole.name, srcs=self._survey.sources, include_dirs=whole.include_dirs)
        # Where there was nothing to choose, a note would be noise.
        if [library.model_dump() for library in libraries] == [plain.model_dump()]:
            journal.write(f"The same as a tffarm.toml:\n{text}")
        else:
            journal.warn(findings.libraries_discovered(libraries, result.clash, text))
