"""The worker's process: it takes builds from the queue, runs them and publishes their results."""
