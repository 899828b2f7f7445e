"""Rules about all-reduces on one machine."""
