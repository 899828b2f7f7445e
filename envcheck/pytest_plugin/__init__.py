"""pytest: the plugin's hooks and fixtures, the items for findings, and the child that runs the user's tests."""
