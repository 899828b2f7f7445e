"""What a matrix asks for: `[require]`, `[packages]`, `[env]` and `[[allow]]`."""
