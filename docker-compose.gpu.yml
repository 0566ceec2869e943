# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --build --detach
x-cuda: &cuda
  build:
    args:
      TORCH_INDEX: https://pypi.org/simple

x-gpu: &gpu
  <<: *cuda
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: 1
            capabilities: [gpu]

services:
  migrate: *cuda
  api: *gpu
  worker: *gpu
