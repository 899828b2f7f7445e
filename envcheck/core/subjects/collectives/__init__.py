"""All-reduces that are really run."""
