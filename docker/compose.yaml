# One server: POSTGRES_PASSWORD=... docker compose --file docker/compose.yaml up
name: pgsieve

services:
  postgres:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    image: pgsieve
    command: [postgres, -c, shared_buffers=1GB, -c, maintenance_work_mem=512MB, -c, jit=off]
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the postgres user}
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432
    shm_size: 1gb # parallel builds share memory there, and Docker's default is 64 MB
    volumes:
      - data:/var/lib/postgresql
    healthcheck:
      # By TCP, because the server that runs the first start's scripts has only a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 2s
      retries: 30

volumes:
  data:
