"""MPI, and the UCX and hwloc beneath it."""
