# One image for Ray's nodes and the MLflow server. From the top of the checkout:
#   CUDA:  docker build -f infra/Dockerfile -t cineloop:cuda .
#   CPU:   docker build -f infra/Dockerfile -t cineloop:cpu --build-arg TORCH_INDEX=URL .
# URL is the CPU index on PyTorch's install page. Without it, PyTorch comes with the CUDA libraries that it needs,
# and that image runs on CPUs too.
FROM python:3.11-slim-bookworm

# gcc is for torch.compile, and wget for KubeRay's health probes.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /app
ARG TORCH_INDEX=""
COPY constraints.txt ./
RUN pip install --no-cache-dir --constraint constraints.txt ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch
COPY pyproject.toml README.md ./
COPY platform platform
RUN pip install --no-cache-dir --constraint constraints.txt ".[pretrained,server]"
COPY jobs jobs

# A Ray head probes the clouds' metadata addresses unless its home holds this file.
RUN useradd --create-home --uid 1000 cineloop \
    && echo '{}' > /home/cineloop/ray_bootstrap_config.yaml \
    && install --directory --owner cineloop --mode 700 /home/cineloop/.cineloop /home/cineloop/mlflow
USER 1000
ENV HOME=/home/cineloop \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL="" \
    MLFLOW_DISABLE_TELEMETRY=true
CMD ["cineloop", "--help"]
