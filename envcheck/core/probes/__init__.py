"""Whatever can crash or hang: scripts that run as children of the collector, and their runner."""
