"""Runs the job's imports once more, while a stand-in for the driver pretends a GPU."""
