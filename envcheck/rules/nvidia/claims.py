"""Whether the image states the CUDA release that its job uses."""
