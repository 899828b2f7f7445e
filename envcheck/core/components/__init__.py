"""The components that a matrix can name, and how the version of each is read."""
