"""The compiler driver: the flag policy, the compile commands and the link line of every kind of build.

The worker imports it to build plain sources. A project's own build system runs it in the sandbox, as a program that
stands for gcc. So it imports only the standard library and the few modules of tffarm that `installation.py` ships.
"""
