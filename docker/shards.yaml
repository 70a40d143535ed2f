# A coordinator and three shards, with the foreign table `images` ready for rows:
#   POSTGRES_PASSWORD=... docker compose --file docker/shards.yaml up
name: pgsieve-shards

x-server: &server
  build:
    context: ..
    dockerfile: docker/Dockerfile
  image: pgsieve
  command: [postgres, -c, shared_buffers=256MB, -c, jit=off]
  environment:
    POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the postgres user}
  shm_size: 2gb # a shard's mirror lives there
  healthcheck:
    # By TCP, because the server that runs the first start's scripts has only a socket.
    test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
    interval: 2s
    retries: 30

services:
  # Only the coordinator has a published port. The shards are reached inside the network alone.
  coordinator:
    <<: *server
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432
    volumes:
      - coordinator:/var/lib/postgresql
      - ./create-shards.sql:/docker-entrypoint-initdb.d/20-shards.sql:ro
    depends_on:
      shard1: { condition: service_healthy }
      shard2: { condition: service_healthy }
      shard3: { condition: service_healthy }
  shard1:
    <<: *server
    volumes: [shard1:/var/lib/postgresql]
  shard2:
    <<: *server
    volumes: [shard2:/var/lib/postgresql]
  shard3:
    <<: *server
    volumes: [shard3:/var/lib/postgresql]

volumes:
  coordinator:
  shard1:
  shard2:
  shard3:
