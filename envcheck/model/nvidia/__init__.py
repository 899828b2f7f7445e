"""Queries about CUDA, NVIDIA's drivers and NVIDIA's GPUs."""
