tensorflow { global: *; };
