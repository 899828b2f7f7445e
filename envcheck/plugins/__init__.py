"""Rules and components of other packages."""
