# The conditions that TensorFlow's own configuration has at the top of this repository.
package(default_visibility = ["//visibility:public"])

[
    alias(
        name = name,
        actual = "//cuda:using_" + compiler,
    )
    for name, compiler in {
        "is_cuda_compiler_clang": "clang",
        "is_cuda_compiler_nvcc": "nvcc",
        "is_cuda_enabled": "nvcc",
    }.items()
]
