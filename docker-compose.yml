# Needs POSTGRES_PASSWORD and REDIS_PASSWORD, in the environment or in .env. See docs/how-to/deploy.md.
name: riskfit

x-riskfit: &riskfit
  build:
    context: .
    # With no value here, it is passed on if it is set, and otherwise the Dockerfile's default holds.
    args: [RISKFIT_CPU_TARGET]
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Any other RISKFIT_* setting goes in this file.
  env_file:
    - path: riskfit.env
      required: false
  environment:
    RISKFIT_DATABASE_URL: postgresql://riskfit@postgres/riskfit
    # Outside the URL, a password needs no escaping.
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it to the output of `openssl rand -hex 24`}
    RISKFIT_REDIS_URL: redis://:${REDIS_PASSWORD:?set it to the output of `openssl rand -hex 24`}@redis/0

x-after-migration: &after-migration
  restart: unless-stopped
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

services:
  migrate:
    <<: *riskfit
    command: [migrate]
    mem_limit: 1g
    depends_on:
      postgres: { condition: service_healthy }

  api:
    <<: [*riskfit, *after-migration]
    command: [api, --port, "8000"]
    # RISKFIT_API_MEMORY_MB, and room for the health check and for files.
    mem_limit: ${RISKFIT_API_CONTAINER_MEMORY:-2560m}
    ports: ["${RISKFIT_PUBLISH:-127.0.0.1:8000}:8000"]
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/readyz', trust_env=False).raise_for_status()"]
      interval: 10s
      timeout: 10s
      start_period: 60s

  worker:
    <<: [*riskfit, *after-migration]
    command: [worker]
    mem_limit: ${RISKFIT_WORKER_CONTAINER_MEMORY:-12g}
    stop_grace_period: 60s
    healthcheck:
      # A worker leaves this mark once its pool can take jobs.
      test: [CMD-SHELL, "ls -d /tmp/riskfit-scratch-*/ready"]
      interval: 10s
      start_period: 60s
    deploy:
      replicas: ${RISKFIT_WORKERS:-1}

  postgres:
    image: postgres:18
    restart: unless-stopped
    command: [postgres, -c, max_connections=200]
    shm_size: 256mb
    mem_limit: ${RISKFIT_POSTGRES_CONTAINER_MEMORY:-2g}
    environment:
      POSTGRES_USER: riskfit
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to the output of `openssl rand -hex 24`}
    volumes: ["database:/var/lib/postgresql"]
    healthcheck:
      # Over TCP, since the server that sets up a new volume answers on the socket before it is done.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, riskfit]
      interval: 5s
      start_period: 60s

  redis:
    image: redis:8
    restart: unless-stopped
    mem_limit: 256m
    # It only wakes workers, so it keeps nothing.
    command: [redis-server, --requirepass, "${REDIS_PASSWORD:?}", --save, "", --maxmemory-policy, noeviction]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s

volumes:
  database:
