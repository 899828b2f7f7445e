"""How the job starts: ENTRYPOINT, CMD, %environment, and the scripts and commands they run."""
