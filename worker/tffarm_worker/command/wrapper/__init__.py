"""The program that a project's own build system calls as gcc, g++, clang or nvcc.

It reads the command line, corrects what is stale, and has the driver compile and link. It is shipped to the sandbox
with the driver, and may import only what the driver may.
"""
