# From the repository's root: docker build -f configs/kubernetes/Dockerfile -t abtt:0.1.0 .
# The image also serves a cluster's scheduler and workers, with --entrypoint dask.
FROM python:3.13-slim
COPY pyproject.toml README.md /src/
COPY pipeline /src/pipeline
RUN pip install --no-cache-dir "/src[cluster]" && useradd --create-home --uid 1000 abtt
COPY configs/scheduled.toml /etc/abtt/scheduled.toml
USER 1000
ENTRYPOINT ["abtt"]
