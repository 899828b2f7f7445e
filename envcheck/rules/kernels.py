"""Kernels that were really run."""
