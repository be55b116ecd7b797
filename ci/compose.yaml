# The bot on PostgreSQL and Redis, with runners on the same host. Settings go in ci/.env, as
# docs/operations.md describes. Put a TLS proxy before port 8080.
name: trtbot

x-broker: &broker redis://:${REDIS_PASSWORD:?set it in ci/.env}@redis:6379/0

x-runner-environment: &runner-environment
  TRTBOT_BOT_URL: http://bot:8080
  TRTBOT_BROKER_URL: *broker
  TRTBOT_RUNNER_TOKEN: ${TRTBOT_RUNNER_TOKEN:-}
  TRTBOT_TRUSTED_REPOSITORIES: ${TRTBOT_TRUSTED_REPOSITORIES:-}

x-runner: &runner
  restart: unless-stopped
  init: true
  # A runner finishes its job before it stops.
  stop_grace_period: 1h
  networks: [jobs]
  volumes: [cache:/var/cache/trtbot]
  cap_drop: [ALL]
  # Bubblewrap makes namespaces and mounts a /proc, which Docker's defaults forbid. A runner whose
  # sandbox cannot start takes no job, and its log says why.
  security_opt:
    - no-new-privileges:true
    - seccomp=unconfined
    - apparmor=unconfined
    - systempaths=unconfined
  depends_on:
    bot: {condition: service_healthy}

services:
  bot:
    build: {context: .., target: bot}
    restart: unless-stopped
    init: true
    ports: ["127.0.0.1:8080:8080"]
    networks: [jobs, store]
    volumes: [data:/var/lib/trtbot]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    environment:
      TRTBOT_DATABASE_URL: postgresql://trtbot:${POSTGRES_PASSWORD:?set it in ci/.env}@postgres/trtbot
      TRTBOT_BROKER_URL: *broker
      TRTBOT_PUBLIC_URL: ${TRTBOT_PUBLIC_URL:-}
      TRTBOT_GITHUB_API_URL: ${TRTBOT_GITHUB_API_URL:-}
      TRTBOT_APP_ID: ${TRTBOT_APP_ID:-}
      TRTBOT_PRIVATE_KEY: ${TRTBOT_PRIVATE_KEY:-}
      TRTBOT_WEBHOOK_SECRET: ${TRTBOT_WEBHOOK_SECRET:-}
      TRTBOT_ALLOWED_ACCOUNTS: ${TRTBOT_ALLOWED_ACCOUNTS:-}
      TRTBOT_OPERATOR_TOKEN: ${TRTBOT_OPERATOR_TOKEN:-}
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}

  runner:
    <<: *runner
    profiles: [cpu]
    build: {context: .., target: runner}
    environment:
      <<: *runner-environment
      TRTBOT_LABELS: cpu

  gpu-runner:
    <<: *runner
    profiles: [gpu]
    build: {context: .., target: gpu-runner}
    environment:
      <<: *runner-environment
      TRTBOT_LABELS: gpu
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["0"], capabilities: [gpu]}

  postgres:
    image: postgres:15-bookworm
    restart: unless-stopped
    networks: [store]
    volumes: [postgres:/var/lib/postgresql/data]
    environment:
      POSTGRES_USER: trtbot
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in ci/.env}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=trtbot]
      interval: 5s

  # The database is the truth and a message only wakes a runner, so Redis keeps nothing.
  redis:
    image: redis:7-bookworm
    restart: unless-stopped
    networks: [jobs]
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in ci/.env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in ci/.env}
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

networks:
  jobs:
  # Runners cannot reach the database.
  store: {internal: true}

volumes:
  cache:
  data:
  postgres:
