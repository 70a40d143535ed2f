"""The client's SQL runs no function, operator or type that another role has planted."""

import datetime as dt
import re
import uuid
from pathlib import Path

import pgsieve
from pgsieve import Codes, Each, Hypersphere, Spheres, Vectors
from tests.support.planted_names import Traps, bound, sprung

OWN_TABLES = """CREATE EXTENSION citext; CREATE EXTENSION postgres_fdw; CREATE SCHEMA app;
    CREATE DOMAIN app.hash AS bigint; CREATE DOMAIN app.place AS vector(2);
    CREATE TYPE app.mood AS ENUM ('calm');
    CREATE TABLE app.hashes (id numeric, code app.hash, n app.hash, v app.place, word varchar(9),
        name citext, mood app.mood, score real) PARTITION BY RANGE (id);
    CREATE TABLE app.part PARTITION OF app.hashes DEFAULT;
    CREATE TABLE app.strings (id app.hash, code varbit); INSERT INTO app.strings VALUES (1, x'01');
    CREATE SERVER nowhere FOREIGN DATA WRAPPER postgres_fdw;
    CREATE FOREIGN TABLE app.far (id int, code bit(8)) SERVER nowhere"""

# On the users' own types, which the shared traps do not know.
OWN_TRAPS = [
    ("<~>", "app.hash", "bigint", "float8"),
    ("<~>", "app.hash", "app.hash", "float8"),
    ("<~>", "varbit", "varbit", "float8"),
    ("<->", "app.place", "vector", "float8"),
    ("=", "app.hash", "bigint", "boolean"),
    ("=", "app.mood", "app.mood", "boolean"),
    ("=", "varchar", "varchar", "boolean"),
    ("<", "real", "numeric", "boolean"),
]


def use_every_call(client, schema):
    columns = {"n": int, "tags": list[str], "day": dt.date, "who": uuid.UUID, "facts": dict}
    codes = client.create_table("c", Codes(64), schema=schema, key=str, columns=columns)
    codes.add(map(str, range(1000)), range(1000), n=1, tags=[["a"]] * 1000, facts={"a": 1})
    codes.upsert(["0"], [0], day=dt.date.min, who=uuid.UUID(int=1), tags=[["a"]])
    where = [("n", "<", 1.5), ("n", "not in", Each([[2], []])), ("tags", "@>", Each([["a"]] * 2))]
    where += [("id", "like", "0%"), ("day", "<=", dt.datetime.max), ("facts", "@>", {})]
    assert codes.within([0, 0], 0, where=where, columns=list(columns)).ids.tolist() == ["0", "0"]
    assert len(codes.duplicates(1)) == codes.delete(["0"], where={"who": uuid.UUID(int=1)}) == 1

    vectors = client.create_table("v", Vectors(2, "l2", half=True), schema=schema, index=False)
    vectors.add([1, 2], [[1, 2], [3, 4]])
    vectors.create_index(recall=0.9, filter_columns=["id"])
    assert client.explain(vectors.nearest([1, 2], recall=1, columns=["embedding"]).statement)
    spheres = client.create_table("s", Spheres(1), schema=schema)
    spheres.add(1, Hypersphere([0], 1))
    assert len(spheres.containing([[0], [5]], columns=["sphere"])) == 1
    assert client.lsh_encode([[1, 2]], 8, seed=-1).shape == (1, 1)
    pgsieve.register_hypersphere(client.connection)

    hashes = client.table("hashes", schema="app", column="code", by_partition=True)
    given = {"n": 1, "word": "a", "name": "a", "mood": "calm"}
    hashes.upsert([1, 2], [1, 2], v=[[1, 2]] * 2, score=1, **given)
    assert len(hashes.nearest(1, where=given | {"name": "A"}, columns=["v", *given])) == 2
    assert len(hashes.pairs(2, where=[("score", "<", 2**53 + 1)])) == 1
    assert len(client.table("part", schema="app", column="v", metric="l2").within([1, 2], 0)) == 2
    strings = client.table("strings", schema="app")
    strings.upsert(2, "03")
    assert len(strings.pairs(1)) == len(strings.within("01", 0)) == 1
    client.table("far", schema="app").upsert([], [])


def test_no_planted_name_runs_wherever_it_is_on_the_search_path(server, db):
    db.execute(f"{OWN_TABLES}; CREATE SCHEMA first; CREATE SCHEMA second")
    for number, (symbol, left, right, result) in enumerate(OWN_TRAPS):
        db.execute(f"""CREATE FUNCTION trap_{number}({left}, {right}) RETURNS {result}
                           LANGUAGE plpgsql AS 'BEGIN RAISE ''a trap ran''; END';
            CREATE OPERATOR {symbol}
                (LEFTARG = {left}, RIGHTARG = {right}, FUNCTION = trap_{number})""")
    db.execute("""CREATE FUNCTION vector_send(app.place) RETURNS bytea
                      LANGUAGE plpgsql AS 'BEGIN RAISE ''a trap ran''; END'""")
    sources = "".join(file.read_text() for file in Path(pgsieve.__path__[0]).glob("client/*.py"))
    words = set(re.findall(r"[a-z_]\w*|[-+*<>=~@#%&]+", sources))
    earlier_log = server.log_size()
    Traps(db, "SELECT", also=words).plant(db)
    use_every_call(pgsieve.connect(db), "first")
    db.execute("SET search_path = pg_temp, public, pg_catalog")
    use_every_call(pgsieve.connect(db), "second")
    assert sprung(server, earlier_log) == bound(db) == []
