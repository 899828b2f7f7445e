"""Results, and queries on facts, that rules and reports share. Nothing here judges or prints."""
