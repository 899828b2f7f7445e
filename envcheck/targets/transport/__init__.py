"""Gets the collector into a target, and its answer back."""
