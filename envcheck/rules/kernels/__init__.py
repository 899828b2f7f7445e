"""Rules about what happened when the GPUs were really used."""
