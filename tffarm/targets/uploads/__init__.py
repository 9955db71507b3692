"""A TensorFlow that is on no index, as its client and the farm both read it."""
