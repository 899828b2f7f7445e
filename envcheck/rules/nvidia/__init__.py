"""Whether the target works with the driver and the GPU of each NVIDIA host."""
