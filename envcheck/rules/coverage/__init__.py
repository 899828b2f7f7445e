"""What was not looked at. None of it is ever a pass."""
