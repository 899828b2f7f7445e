"""Whether an Open MPI that was moved finds its own files."""
