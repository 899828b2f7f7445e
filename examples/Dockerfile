# First: envcheck bundle --matrix envcheck.toml -o envcheck.pyz
ARG BASE=train:1.4
FROM ${BASE}

COPY envcheck.pyz /usr/local/bin/envcheck.pyz
HEALTHCHECK CMD ["python3", "/usr/local/bin/envcheck.pyz", "health"]
