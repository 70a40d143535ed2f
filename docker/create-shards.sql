-- The coordinator of shards.yaml runs this once, at its first start.
\getenv password POSTGRES_PASSWORD
CREATE EXTENSION pgsieve_rdma CASCADE;
CREATE SERVER fleet FOREIGN DATA WRAPPER pgsieve_rdma OPTIONS (shards
    'postgresql://shard1/postgres postgresql://shard2/postgres postgresql://shard3/postgres');
CREATE USER MAPPING FOR CURRENT_USER SERVER fleet OPTIONS (user 'postgres', password :'password');
CREATE FOREIGN TABLE images (id bigint, hash bit(128), url text)
    SERVER fleet OPTIONS (key 'id', code 'hash');
SELECT pgsieve_create_shards('images');
