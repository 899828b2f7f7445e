"""Rules about hosts that are not particular to one vendor."""
