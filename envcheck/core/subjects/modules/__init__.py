"""Environment modules and the Cray PE."""
