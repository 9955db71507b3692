"""The names that are read from C++ code."""

import pytest

from tffarm_worker.discovery.source_facts import read_definitions


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("namespace a::b { namespace c { struct S final : B<T> { void f() {} }; } } int g() {}", ["a::b::c::S", "g"]),
        ('extern "C" {\nint f(void) { return \'}\'; }\nint g(void);\n}\nextern "C" int h() {}', ["f", "h"]),
        ("template <class T, int N = (1 > 0)> struct alignas(8) F<CPU, std::vector<T>> {};", ["F"]),
        ("template <class T> void F<T>::operator()(T (*f)(int)) const noexcept(true) {}", ["F"]),
        ("template <typename T>\n__global__ void __launch_bounds__(256) k(T* x) {}", ["k"]),
        ("MACRO(x) A::A(int y) : b(y), c(y) {}", ["A::A"]),
        ("struct point *make(struct size s) {}", ["make"]),
        ('#if 0\nvoid old() {\n#endif\nint table[] = {1}; auto s = R"x({ )" {)x"; void f() {}', ["f"]),
    ],
)
def test_classes_and_functions_are_found_with_their_namespaces(code, names):
    assert ["::".join(name) for name in read_definitions(code.encode())] == names
