"""The link check: will a binary load beside a TensorFlow, and if not, why. It reads files and never runs them."""
