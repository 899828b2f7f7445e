"""A model of glibc's dynamic loader: what it finds, what it binds, and why a load stops."""
