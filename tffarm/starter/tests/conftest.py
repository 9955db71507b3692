import sys
from pathlib import Path

import tensorflow as tf

# The project's folder comes last, so that an installed wheel is what gets tested.
sys.path.append(str(Path(__file__).resolve().parent.parent))

if tf.__version__.startswith("1."):
    tf.compat.v1.enable_eager_execution()
