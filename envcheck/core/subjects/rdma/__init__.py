"""Verbs and network plugins."""
