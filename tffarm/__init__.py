"""A build farm for TensorFlow custom ops and libtensorflow."""
