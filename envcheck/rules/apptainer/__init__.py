"""Rules about what works in Docker and fails in Apptainer.

A SIF file or sandbox is always judged. An image is judged for each declared Apptainer host.
"""
