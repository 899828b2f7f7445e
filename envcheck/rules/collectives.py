"""All-reduces that were really run."""
