"""Installing the compilers for a TensorFlow release, and the driver that calls them with the right flags."""
