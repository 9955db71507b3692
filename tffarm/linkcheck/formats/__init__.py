"""Readers of binary formats. They mmap a file and read only its tables, so its size hardly matters."""
