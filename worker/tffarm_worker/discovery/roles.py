"""What each source file is for: registering ops, serving those, or something that no op needs."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import Enum

from tffarm.sources.file_names import is_c_family, language_of
from tffarm_worker.discovery.includes import IncludeGraph
from tffarm_worker.discovery.source_facts import SourceFacts, is_registration

_TEST_HEADER = re.compile(
    r"(.*/)?(gtest|gmock|catch2?|doctest|testutil|\w+_testutil|test_benchmark)(/.*|\.h|\.hpp)"
    r"|boost/test/.*|benchmark/benchmark\.h|(tensorflow|tsl)/.*/test\.h"
)
_BINDING_HEADER = re.compile(
    r"(.*/)?(Python|TH|THC|lua|luaT|jni|mex|ruby|Rcpp)\.h(pp)?"
    r"|(pybind11|nanobind|numpy|torch|ATen|c10|TH|THC|caffe2?|mxnet|paddle)/.*|boost/python.*"
)
_TEST_MACROS = frozenset({"TEST", "TEST_F", "TEST_P", "TYPED_TEST"})
_OF_TENSORFLOW = ("REGISTER_OP", "REGISTER_KERNEL_BUILDER")
_TEST_PATH = re.compile(r"(^|/)(unit_?)?tests?/|_(unit)?test\.[^/]*$", re.IGNORECASE)
_TEST_OF_A_HELPER = re.compile(r"(^|/)(testing/|bench(marks?)?/|tests?[_.][^/]*$)", re.IGNORECASE)


class Role(Enum):
    """The roles, in the order in which they are preferred as the source of a symbol."""

    HELPER = "a helper"
    REGISTRAR = "a file that registers ops or kernels"
    TEST = "a test"
    PROGRAM = "a program"
    BINDING = "a binding for Python or another framework"


class Roles:
    """The role of each of a tree's sources."""

    def __init__(self, graph: IncludeGraph, sources: Sequence[str]) -> None:
        self._graph = graph
        self._framework_tests = graph.including(_TEST_HEADER.fullmatch, unconditionally=True)
        self._bindings = graph.including(_BINDING_HEADER.fullmatch, unconditionally=True)
        self.registering = _registering(graph)
        """The files whose own code registers something with TensorFlow, even if they are tests or headers."""
        self._registrars = self._choose_registrars(set(sources))
        self.of: Mapping[str, Role] = {path: self._role(path) for path in sources}

    def having(self, role: Role) -> list[str]:
        return [path for path, own in self.of.items() if own is role]

    @property
    def may_be_one_library(self) -> bool:
        """Whether nothing in their text keeps all the sources from being compiled and linked together."""
        programs = [path for path in self.of if self._graph.facts[path].has_main]
        return len(programs) < 2 and self.of.keys().isdisjoint(self._framework_tests | self._bindings)

    def _choose_registrars(self, sources: set[str]) -> set[str]:
        graph = self._graph
        # A program or a binding often includes the source of an op. It does not become the op by that.
        includers = (graph.includers(self.registering) & sources) - self._bindings
        chosen = (self.registering & sources) | {path for path in includers if not graph.facts[path].has_main}
        chosen = {path for path in chosen if not self._tests_an_op(path)}
        chosen = {path for path in chosen if not _TEST_PATH.search(path)} or chosen
        # Only a condition in a CUDA file is likely to hold: it asks for CUDA.
        parts = graph.included_by(chosen, unconditionally=True)
        parts |= graph.included_by(path for path in chosen if language_of(path) == "cuda")
        return chosen - parts or chosen

    def _tests_an_op(self, path: str) -> bool:
        """An op may itself include a header of the project that is named like a test framework's."""
        if path not in self._framework_tests:
            return False
        if "test" in path.lower() or not _TEST_MACROS.isdisjoint(self._graph.facts[path].words):
            return True
        files = self._graph.included([path])
        names = (include.name for file in files for include in self._graph.facts[file].includes)
        return any(_TEST_HEADER.fullmatch(name) and not self._graph.nearest(name, path) for name in names)

    def _role(self, path: str) -> Role:
        if path in self._registrars:
            return Role.REGISTRAR
        if path in self._bindings:
            return Role.BINDING
        if path in self._framework_tests or _TEST_PATH.search(path) or _TEST_OF_A_HELPER.search(path):
            return Role.TEST
        return Role.PROGRAM if self._graph.facts[path].has_main else Role.HELPER


def _registering(graph: IncludeGraph) -> set[str]:
    """Return the files that use one of TensorFlow's ways to register, directly or through macros of the project."""
    of_headers: defaultdict[str, set[str]] = defaultdict(set)
    for path, facts in graph.facts.items():
        if not is_c_family(path):
            for name, body in facts.macros.items():
                of_headers[name] |= body

    def registers(facts: SourceFacts) -> bool:
        seen, waiting = set(facts.words), list(facts.words)
        while waiting:
            word = waiting.pop()
            body = facts.macros.get(word, of_headers.get(word))
            # The tree may hold a copy of TensorFlow's headers, or a stub for them.
            if word in _OF_TENSORFLOW or (body is None and is_registration(word)):
                return True
            waiting += (body or set()) - seen
            seen |= body or set()
        return False

    with_tensorflow = graph.including(lambda name: "tensorflow/" in name)
    # A header may leave it to its includers to include TensorFlow's.
    return {path for path in graph.included(with_tensorflow) if registers(graph.facts[path])}
