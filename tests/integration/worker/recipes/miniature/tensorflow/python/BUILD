load("//tensorflow:libraries.bzl", "libraries")

package(default_visibility = ["//visibility:public"])

libraries(monolithic = False)
