"""Whether the job's imports work together in one process."""
