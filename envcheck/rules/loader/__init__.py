"""Rules about libraries that do not load, or that are the wrong ones."""
