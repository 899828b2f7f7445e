"""What happened when the GPUs were really used."""
