# Copy .env.example to .env and fill it in first. docs/guides/deployment.md has the rest.
name: rapport

x-rapport: &rapport
  build: .
  init: true
  restart: unless-stopped
  env_file: .env
  environment:
    RAPPORT_DATABASE_URL: postgresql://rapport:${POSTGRES_PASSWORD:?set it in .env}@database/rapport
    RAPPORT_ADMIN_KEY: ${RAPPORT_ADMIN_KEY:?set it in .env}
    RAPPORT_LOG_FORMAT: ${RAPPORT_LOG_FORMAT:-json}
    # To a container, a proxy on its host has an address of Docker's or Docker Desktop's networks.
    RAPPORT_TRUSTED_PROXIES: ${RAPPORT_TRUSTED_PROXIES:-172.16.0.0/12,192.168.65.0/24}
  volumes:
    - data:/data
    - models:/models

services:
  database:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: rapport
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that sets up a new database answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, rapport]
      interval: 5s
      start_period: 1m

  migrate:
    <<: *rapport
    command: [migrate]
    restart: "no"
    healthcheck:
      disable: true
    depends_on:
      database:
        condition: service_healthy

  api:
    <<: *rapport
    command: [serve, --host, 0.0.0.0, --no-worker]
    # Explicit, since runtimes differ in the weight of a container that names none.
    cpu_shares: 1024
    ports:
      - ${PUBLISH_ADDRESS:-127.0.0.1}:${PUBLISH_PORT:-8000}:8000
    depends_on:
      migrate:
        condition: service_completed_successfully

  worker:
    <<: *rapport
    command: [worker, --heartbeat, /tmp/heartbeat]
    # A fifth of the CPU when replies want all of it.
    cpu_shares: 256
    # The image's check asks the API, and the worker has no port.
    healthcheck:
      test: [CMD-SHELL, find /tmp/heartbeat -mmin -2 | grep -q .]
      interval: 30s
      start_period: 10m
    # By then the model is downloaded.
    depends_on:
      api:
        condition: service_healthy

  # `api` doesn't wait for these: it quotes documents until the model is there.
  ollama:
    image: &ollama-image ollama/ollama:0.24.0
    profiles: [ollama]
    restart: unless-stopped
    volumes:
      - ollama:/root/.ollama
    healthcheck:
      test: [CMD, ollama, list]
      interval: 5s

  ollama-pull:
    image: *ollama-image
    profiles: [ollama]
    restart: on-failure:3
    command: [pull, "${RAPPORT_BACKEND_MODEL:-}"]
    environment:
      OLLAMA_HOST: http://ollama:11434
    depends_on:
      ollama:
        condition: service_healthy

volumes:
  data:
  database:
  models:
  ollama:
