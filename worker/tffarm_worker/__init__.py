"""The service that runs builds."""
