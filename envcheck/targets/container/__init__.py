"""Images and running containers of Docker or Podman."""
