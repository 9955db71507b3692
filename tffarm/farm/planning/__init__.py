"""From a request to a plan, or to a refusal that says what is possible."""
