-- The image runs this once, in the database that it creates at its first start.
CREATE EXTENSION pgsieve CASCADE;
