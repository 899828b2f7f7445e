"""Child processes, their deadlines, and the protocol in which probes answer."""
