"""The compilers that run with the job."""
