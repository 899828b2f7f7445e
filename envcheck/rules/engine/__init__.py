"""How rules are written and run, and what is done to their findings afterwards."""
