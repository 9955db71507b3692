"""Work that a worker keeps so as not to repeat it. None of it may change a result."""
