import sys
from pathlib import Path

from packer import pack

_, header, *libraries, folder, python, wheel_type = sys.argv
version, tag = "2.19.1" if wheel_type == "release" else "2.19.1.dev0+selfbuilt", f"cp{python.replace('.', '')}"
module = f"""import ctypes, six
_library = ctypes.CDLL(__path__[0] + "/{Path(libraries[0]).name}")
_library.TF_Version.restype = ctypes.c_char_p
__version__ = six.ensure_str(_library.TF_Version())
"""
files = {
    "tensorflow/__init__.py": module,
    "tensorflow/include/tensorflow/mini.h": Path(header).read_bytes(),
    "tensorflow/include/tensorflow/core/framework/op_kernel.h": "",
    **{f"tensorflow/{Path(library).name}": Path(library).read_bytes() for library in libraries},
    f"tensorflow-{version}.dist-info/METADATA": f"Name: tensorflow\nVersion: {version}\nRequires-Dist: six\n",
    f"tensorflow-{version}.dist-info/WHEEL": f"Wheel-Version: 1.0\nTag: {tag}-{tag}-linux_x86_64\n",
    f"tensorflow-{version}.dist-info/RECORD": "",
}
Path(folder).mkdir(exist_ok=True)
pack(f"{folder}/tensorflow-{version}-{tag}-{tag}-linux_x86_64.whl", files)
