"""Kernels that are really run."""
