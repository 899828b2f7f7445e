"""GPU code inside libraries, and the GPUs that it is for."""
