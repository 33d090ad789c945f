# From the repository's root: docker build -f configs/kubernetes/Dockerfile -t abtt:0.4.0 .
# The image also serves a cluster's scheduler and workers, with --entrypoint dask.

# The slim image has no C compiler, and abtt is slower without its compiled part.
FROM python:3.13 AS build
COPY pyproject.toml README.md /src/
COPY pipeline /src/pipeline
RUN pip wheel --no-deps --wheel-dir /wheels /src

FROM python:3.13-slim
COPY --from=build /wheels /wheels
RUN pip install --no-cache-dir "$(ls /wheels/*.whl)[cluster,lake]" \
    && useradd --create-home --uid 1000 abtt
COPY configs/scheduled.toml /etc/abtt/scheduled.toml
USER 1000
ENTRYPOINT ["abtt"]
