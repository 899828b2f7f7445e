"""The platforms of an image that were not judged."""
