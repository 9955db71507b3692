"""The values that clients and servers share: requests, plans, flags and the names of outputs."""
