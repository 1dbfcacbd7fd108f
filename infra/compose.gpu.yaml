# Gives the worker the machine's GPUs: docker compose -f infra/compose.yaml -f infra/compose.gpu.yaml up
services:
  worker:
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
