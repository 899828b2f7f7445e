"""ROCm and AMD's GPUs."""
