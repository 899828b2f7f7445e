"""SIF files and Apptainer sandboxes."""
