"""Results and queries on facts, which the rules and the reports share. Nothing here judges or prints."""
