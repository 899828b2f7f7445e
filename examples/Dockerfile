# First: envcheck bundle --matrix envcheck.toml -o envcheck.pyz
ARG BASE=train:1.4
FROM ${BASE}

COPY envcheck.pyz /usr/local/bin/envcheck.pyz
# Docker would give up after 30 s, and envcheck's own deadline must come first.
HEALTHCHECK --timeout=60s CMD ["python3", "/usr/local/bin/envcheck.pyz", "health"]
