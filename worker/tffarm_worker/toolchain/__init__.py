"""The compilers, and the flags that make their output fit a TensorFlow release."""
