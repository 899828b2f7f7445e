"""A root file system in a directory."""
