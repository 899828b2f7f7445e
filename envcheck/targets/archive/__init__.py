"""Images in `docker save` and OCI archives."""
