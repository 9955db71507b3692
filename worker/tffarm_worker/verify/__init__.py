"""The checks that a build's binaries must pass: the link check, the load test and the rules about registrations."""
