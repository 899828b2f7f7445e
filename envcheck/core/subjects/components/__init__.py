"""Every installation of each component."""
