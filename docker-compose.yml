# A farm on one host. docs/deployment.md describes each variable.

x-build: &build
  context: .
  network: ${BUILD_NETWORK:-default}
  args:
    PYTHON_IMAGE: ${PYTHON_IMAGE:-python:3.11-slim}
    PIP_INDEX_URL:

x-service: &service
  restart: unless-stopped
  read_only: true
  security_opt: [no-new-privileges]
  cap_drop: [ALL]
  depends_on:
    postgres: {condition: service_healthy}
    postgres-password: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-password: &password ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env to a long random secret. An existing database takes it on}

# A name without a value is taken from the environment or from .env, if it is set there.
x-settings: &settings
  TFFARM_DATABASE_URL: postgresql://tffarm@postgres/tffarm
  PGPASSWORD: *password
  TFFARM_BROKER_URL: redis://redis
  TFFARM_INDEX_URL:
  TFFARM_CONDA_CHANNEL:
  TFFARM_BAZEL_TENSORFLOW_SOURCE:
  TFFARM_MAX_STORAGE_SIZE:
  TFFARM_MIN_FREE_SIZE:
  TFFARM_MAX_TOOLS_SIZE:
  SSL_CERT_FILE:

x-certificates: &certificates ${SSL_CERT_FILE:-/dev/null}:${SSL_CERT_FILE:-/run/no-certificates}:ro

services:
  api:
    <<: *service
    build:
      <<: *build
      dockerfile: api/Dockerfile
    ports: ["${TFFARM_ADDRESS:-127.0.0.1}:${TFFARM_PORT:-8000}:8000"]
    environment:
      <<: *settings
      # Never TFFARM_TOKEN: a user's shell exports that, and the shell's variables win over those of .env.
      TFFARM_ADMIN_TOKEN: ${TFFARM_ADMIN_TOKEN:?Set TFFARM_ADMIN_TOKEN in .env to a long random secret, or rename TFFARM_TOKEN there}
      TFFARM_ALLOWED_HOSTS:
      TFFARM_ANONYMOUS_READ:
      TFFARM_MAX_QUEUED_BUILDS:
      TFFARM_MAX_UPLOAD_SIZE:
      TFFARM_MAX_TEXT_SIZE:
      TFFARM_MAX_TENSORFLOW_SIZE:
    volumes:
      - blobs:/blobs
      - api-data:/data
      - api-tools:/tools
      - /tmp
      - *certificates

  worker:
    <<: *service
    build:
      <<: *build
      dockerfile: worker/Dockerfile
    # The entry point needs these to switch to an unprivileged user, and then drops them.
    cap_add: [SETUID, SETGID]
    # Longer than TFFARM_DRAIN_SECONDS.
    stop_grace_period: 40s
    environment:
      <<: *settings
      TFFARM_TOOLS_VOLUME: ${TFFARM_TOOLS_VOLUME:-tffarm-tools}
      TFFARM_CONCURRENCY:
      TFFARM_SOURCE_CONCURRENCY:
      TFFARM_CUDA_IMAGES:
      TFFARM_CUDA_REGISTRIES:
      TFFARM_GPUS:
      TFFARM_BAZEL_DOWNLOAD_HOSTS:
      TFFARM_BAZEL_TENSORFLOW_HOSTS:
      TFFARM_BUILD_CPUS:
      TFFARM_BUILD_MEMORY:
      TFFARM_BUILD_SECONDS:
    volumes:
      - blobs:/blobs
      - worker-data:/data
      - tools:/tools
      - /tmp
      - *certificates
      # This is root on the host: see docs/security.md.
      - /var/run/docker.sock:/var/run/docker.sock

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17}
    restart: unless-stopped
    environment:
      POSTGRES_USER: tffarm
      POSTGRES_PASSWORD: *password
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that first sets the database up listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tffarm]
      interval: 3s
      start_period: 60s

  # The image sets the password only in a new volume. This sets it at every start, over loopback, which needs none.
  postgres-password:
    image: ${POSTGRES_IMAGE:-postgres:17}
    network_mode: service:postgres
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      POSTGRES_PASSWORD: *password
    entrypoint:
      - sh
      - -c
      - |
        psql --host 127.0.0.1 --username tffarm --set ON_ERROR_STOP=1 <<'END'
        \set password `printenv POSTGRES_PASSWORD`
        ALTER ROLE tffarm PASSWORD :'password';
        END

  redis:
    image: ${REDIS_IMAGE:-redis:7}
    restart: unless-stopped
    # No persistence: the database holds every build, and workers find one whose message is lost.
    command: [redis-server, --save, "", --protected-mode, "no"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 3s

volumes:
  api-data:
  api-tools:
  blobs:
  postgres:
  worker-data:
  tools:
    # The worker tells the engine this name, to mount it in each build's container.
    name: ${TFFARM_TOOLS_VOLUME:-tffarm-tools}
