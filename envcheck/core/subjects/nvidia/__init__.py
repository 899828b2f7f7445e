"""NVIDIA's driver files and CUDA releases."""
