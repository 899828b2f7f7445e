"""Readers of file formats: bytes in, records out."""
