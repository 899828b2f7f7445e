"""The compilers that run with the job: who uses one, which copy, and whether it builds."""
