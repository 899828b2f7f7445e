"""One package or module for each subject, with its vendor data, its collector and its probes."""
