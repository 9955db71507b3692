"""The link check: whether a binary will load with a given TensorFlow, and why not. It never runs the binary."""
