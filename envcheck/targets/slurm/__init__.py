"""Nodes that are reached through Slurm."""
