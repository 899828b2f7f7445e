"""Rules about how frameworks and their extensions were built."""
