"""Real images, wheels and tools for the tests."""
