"""Rules about environment modules and the Cray PE."""
