"""What a job would meet under `apptainer exec`."""
