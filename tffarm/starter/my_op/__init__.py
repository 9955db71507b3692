"""A TensorFlow op that multiplies a tensor by a constant."""

from pathlib import Path

import tensorflow as tf

__all__ = ["scale"]

_LIBRARY = Path(__file__).with_name("_my_op_ops.so")
if not _LIBRARY.exists():
    raise ImportError(f"{_LIBRARY} is not built yet. Run `tffarm build --tensorflow {tf.__version__}`.")
_ops = tf.load_op_library(str(_LIBRARY))


def scale(values, factor, name=None):
    """Return the float32 tensor `values` multiplied by the number `factor`."""
    return _ops.my_op_scale(values, factor=factor, name=name)


@tf.RegisterGradient("MyOpScale")
def _scale_gradient(op, upstream):
    return scale(upstream, op.get_attr("factor"))
