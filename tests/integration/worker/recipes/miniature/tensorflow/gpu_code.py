"""Print the assembly of a fat binary with an empty entry for each of the capabilities in the argument."""

import struct
import sys

PTX, CUBIN = 1, 2

entries = b""
for name in filter(None, sys.argv[1].split(",")):
    for kind in (CUBIN, PTX) if name.startswith("compute") else (CUBIN,):
        entries += struct.pack("<H2xIQI8xI8xQ", kind, 48, 0, 0, int(name.partition("_")[2]), 0)
if entries:
    fatbin = struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries
    print(f'.section .nv_fatbin,"aR"\n.byte {",".join(map(str, fatbin))}')
