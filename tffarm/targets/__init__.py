"""What can be built: TensorFlow releases, CUDA toolkits and platforms."""
