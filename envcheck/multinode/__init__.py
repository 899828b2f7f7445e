"""Whether several nodes or containers can run one job together."""
