"""Rules about facts that were saved, and about many nodes at once."""
