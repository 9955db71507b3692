"""What the API and the workers share about Bazel: its versions, its caches, and TensorFlow's source releases."""
