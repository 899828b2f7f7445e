"""Queries about AMD's GPU code."""
