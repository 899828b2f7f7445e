"""A run, or a host, for which there was nothing to check."""
