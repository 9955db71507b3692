"""Readers of binary formats. They map a file and touch only its tables, so a gigabyte opens as fast as a kilobyte."""
