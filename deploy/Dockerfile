# One image for the Prefect server and worker and for Dask, whose versions must agree.
# From the repository's root: docker build -f deploy/Dockerfile -t firstsight .
FROM python:3.12-slim AS build
RUN pip install --no-cache-dir uv==0.14.0
WORKDIR /source
COPY . .
# For pictures and class descriptions: --build-arg EXTRAS=--extra=encoders
ARG EXTRAS=--no-all-extras
RUN UV_PROJECT_ENVIRONMENT=/opt/firstsight uv sync --locked --no-dev --no-editable --compile-bytecode "$EXTRAS"

FROM python:3.12-slim
RUN useradd --create-home --uid 1000 firstsight
COPY --from=build /opt/firstsight /opt/firstsight
COPY deploy/prefect.yaml /home/firstsight/prefect.yaml
# dask-kubernetes' KubeCluster starts its pods with these two commands, which Dask no longer installs.
RUN for role in scheduler worker; do \
      printf '#!/bin/sh\nexec dask %s "$@"\n' "$role" > "/usr/local/bin/dask-$role"; \
      chmod +x "/usr/local/bin/dask-$role"; \
    done
# A worker imports Prefect before firstsight can turn its telemetry off.
ENV PATH=/opt/firstsight/bin:$PATH \
    NUMBA_CACHE_DIR=/home/firstsight/.cache/numba \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS=false \
    PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT=false
USER 1000
WORKDIR /home/firstsight
RUN mkdir .prefect
CMD ["firstsight", "--help"]
