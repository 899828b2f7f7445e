"""Rules about the job that the target runs."""
