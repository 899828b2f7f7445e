"""MPI libraries and launchers, and the UCX and hwloc beneath them."""
