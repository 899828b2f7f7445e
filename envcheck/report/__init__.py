"""Shows a report. Nothing here decides a verdict."""
