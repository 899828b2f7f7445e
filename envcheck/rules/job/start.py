"""Whether the job's command starts."""
