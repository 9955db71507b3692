"""Prints as JSON the GPU on which TensorFlow computes by default, or why there is none. It runs in the sandbox."""

import importlib
import json
from typing import Any


def probe(tf: Any) -> "dict[str, Any]":
    gpus = tf.config.list_physical_devices("GPU")
    if not gpus:
        return {"error": "it finds no GPU"}
    # Otherwise an op that cannot run on the GPU would run on the CPU without a word.
    tf.config.set_soft_device_placement(False)
    with tf.device("/GPU:0"):
        tf.reduce_sum(tf.range(4.0) + 1).numpy()
    details = tf.config.experimental.get_device_details(gpus[0])
    major, minor = details["compute_capability"]
    return {"name": details["device_name"], "capability": 10 * major + minor}


if __name__ == "__main__":
    try:
        answer = probe(importlib.import_module("tensorflow"))
    except Exception as error:
        answer = {"error": f"{type(error).__name__}: {error}"}
    print(json.dumps(answer))
