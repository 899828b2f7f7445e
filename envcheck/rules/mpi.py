"""MPI and UCX."""
