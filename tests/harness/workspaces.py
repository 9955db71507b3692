"""Building Bazel workspaces that are given as text."""

CPU = {"kind": "bazel", "tensorflow": "2.19.1"}
HTTP_ARCHIVE = 'load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")\n'
PROGRAM = 'cc_binary(name = "main", srcs = ["main.cc"], deps = {})\n'


def build(farm, files, **fields):
    return farm.client.build(CPU | fields | {"sources": {"files": files}})
