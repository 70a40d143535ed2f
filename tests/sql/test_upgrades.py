"""A database of an earlier pgsieve, or of an earlier PostgreSQL, updates and still answers."""

import re
import shutil
import subprocess
import tomllib
from contextlib import ExitStack

import psycopg
import pytest

from pgsieve.build.compiler import LIBRARIES, SCRIPTS, SOURCE_ROOT, build_extension
from pgsieve.build.provision import find_postgres
from pgsieve.server.account import server_account
from tests.support.queries import by_index, column, plan_nodes, value
from tests.support.released import released_build, restart_with, sources_of
from tests.support.servers import ASSERTIONS
from tests.support.sharding import ROUTES, ShardedDatabase, use_route
from tests.support.stored_indexes import write_indexes

UPDATE = "ALTER EXTENSION pgsieve UPDATE; ALTER EXTENSION pgsieve_rdma UPDATE"


def definitions(server, database):
    """Unlike a plain dump, pg_upgrade's spells out each object of an extension."""
    command = [server.bin_folder / "pg_dump", "--binary-upgrade", "--schema-only"]
    dump = subprocess.check_output([*command, server.uri_for(database)], text=True)
    dump = re.sub(r"(?m)^\\(un)?restrict .*|shard_\d+|-?\b\d{3,}\b", "", dump)  # keys, names, ids
    return sorted(dump.split("\n--\n-- Name: "))


@pytest.fixture
def start_released(start_server, extension_build):
    """Starting a server updates only its first database, so the tests use one called old."""

    def start():
        server = start_server(build=released_build(extension_build))
        server.session().execute("CREATE DATABASE old")
        with server.connect("old") as db:
            db.execute("CREATE EXTENSION pgsieve CASCADE")
        return server

    return start


def test_views_and_indexes_on_renamed_functions_survive(start_released, extension_build):
    server = start_released()
    with server.connect("old") as db:
        db.execute("""CREATE TABLE t AS SELECT generate_series(0, 999)::bigint AS hash;
            CREATE INDEX ON t USING mih (hash);
            CREATE INDEX weights ON t (hamming_distance(hash, 0));
            CREATE VIEW near AS SELECT hash FROM t WHERE hamming_distance(7, hash) <= 0;
            CREATE FUNCTION weight(bigint) RETURNS float8 LANGUAGE plpgsql
                AS 'BEGIN RETURN hamming_distance($1, 0); END'""")
    restart_with(extension_build, server)
    with server.connect("old") as db:
        for statement in ("SET enable_seqscan = off", "ALTER EXTENSION pgsieve UPDATE"):
            db.execute(statement)
            assert by_index(db, "TABLE near") == [(7,)]
            assert value(db, "SELECT weight(7)") == 3
        blank = "SELECT hash FROM t WHERE pgsieve_hamming_distance(hash, 0) IN (0, 64)"
        assert "weights" in [node.get("Index Name") for node in plan_nodes(db, blank)]
        assert column(db, blank) == [0]


def test_update_rebuilds_indexes_on_a_distance_between_integers(start_released, extension_build):
    server = start_released()
    with server.connect("old") as db:
        db.execute("""CREATE TABLE t AS SELECT -1 AS a, -1 AS b;
            CREATE INDEX ON t ((a <~> 0)); CREATE INDEX ON t (hamming_distance(b, 0))""")
    restart_with(extension_build, server)
    with server.connect("old") as db:
        db.execute("ALTER EXTENSION pgsieve UPDATE; SET enable_seqscan = off")
        for distance in ("a <~> 0", "pgsieve_hamming_distance(b, 0)"):
            query = f"SELECT a FROM t WHERE {distance} = 32"
            assert any("Index Name" in node for node in plan_nodes(db, query))
            assert column(db, query) == [-1]


def test_released_shards_update_to_the_objects_of_an_install(start_released, extension_build):
    coordinator, *shards = servers = [start_released() for _ in range(3)]
    with ExitStack() as cleanup:
        old = ShardedDatabase(cleanup.enter_context(coordinator.connect("old")), shards, cleanup)
        old.create()
        codes = old.load(1000)
        restart_with(extension_build, *servers)
        old.db = cleanup.enter_context(coordinator.connect("old"))

        for outdated in (old.shard(0), old.shard(1), old.db):
            try:
                old.assert_complete(codes[0])
            except psycopg.Error as error:
                assert "ALTER EXTENSION" in str(error)
            outdated.execute(UPDATE)
        codes += old.load(100, first=1000, seed=1)
        for route in ROUTES:
            use_route(old.db, route)
            old.assert_complete(codes[0], codes[-1])

        coordinator.session().execute("CREATE DATABASE fresh")
        fresh = ShardedDatabase(
            cleanup.enter_context(coordinator.connect("fresh")), shards, cleanup
        )
        fresh.create()
        advice = "an install script has changed, and needs the same change in the update script"
        for server, updated, installed in [
            (coordinator, "old", "fresh"),
            (shards[0], old.database, fresh.database),
        ]:
            assert definitions(server, updated) == definitions(server, installed), advice


@pytest.mark.parametrize("extension", ["pgsieve", "pgsieve_rdma"])
def test_every_update_script_leads_to_the_current_version(db, extension):
    current = tomllib.loads((SOURCE_ROOT / "pyproject.toml").read_text())["project"]["version"]
    offered = "SELECT default_version FROM pg_available_extensions WHERE name = %s"
    if not (version := column(db, offered, [extension])):
        pytest.skip(f"{extension} was not built")
    assert version == [current]
    paths = "SELECT source, path FROM pg_extension_update_paths(%s) WHERE target = %s"
    paths = dict(db.execute(paths, [extension, current]).fetchall())
    assert "0.1.0" in paths and all(paths.values())


def test_released_commit_is_fetched_into_a_shallow_clone_or_missed_aloud(tmp_path, monkeypatch):
    def git(*arguments):
        author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return subprocess.check_output(["git", *author, *arguments], cwd=tmp_path, text=True)

    for folder in ("extension", "pyclient", "sql"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "file").touch()
    git("init")
    git("add", ".")
    git("commit", "-m", "released")
    git("commit", "-m", "later", "--allow-empty")
    git("clone", "--depth=1", tmp_path.as_uri(), "shallow")
    monkeypatch.setenv("CI", "true")
    assert b"sql/file" in sources_of(git("rev-parse", "HEAD~").strip(), tmp_path / "shallow")
    for ci, outcome in [("true", pytest.fail.Exception), ("", pytest.skip.Exception)]:
        monkeypatch.setenv("CI", ci)
        with pytest.raises(BaseException, match="needs a clone") as raised:
            sources_of("1" * 40, tmp_path / "shallow")
        assert raised.type is outcome


def test_pg_upgrade_carries_the_indexes_to_postgres_18(
    start_server, extension_build, monkeypatch, tmp_path, run
):
    if extension_build is not None:
        pytest.skip("runs under --postgres=16 and --postgres=17")
    old, old_programs = start_server(), find_postgres().bin_folder
    with old.connect() as db:
        indexes = write_indexes(db, run.rng)
    old.stop()

    monkeypatch.delenv("PG_CONFIG")
    monkeypatch.delenv("CFLAGS")
    build_extension(find_postgres(), tmp_path / "build", ASSERTIONS)
    new, account = start_server(build=tmp_path / "build"), server_account()
    programs, installed = new.bin_folder, new.folder / "extension"
    new.session().execute("DROP EXTENSION vector CASCADE")
    new.stop()
    account.run([programs / "pg_checksums", "--disable", "--no-sync", new.data_folder], "failed")
    account.create_private_folder(work := new.folder / "upgrade")
    subprocess.run(
        [
            programs / "pg_upgrade",
            *("--old-bindir", old_programs, "--old-datadir", old.data_folder),
            *("--new-datadir", new.data_folder, "--username=postgres", "--no-sync"),
            # These pass through two shells.
            f"--new-options=-c 'dynamic_library_path={installed / LIBRARIES}:\\$libdir' "
            f"-c 'extension_control_path={(installed / SCRIPTS).parent}:\\$system'",
        ],
        cwd=work,
        user=account.uid,
        group=account.gid,
        check=True,
    )
    shutil.rmtree(old.data_folder)
    new.start()
    db = new.session()
    assert db.info.server_version // 10000 == 18
    for index in indexes:
        assert index.state(db) == index.first_state
        index.assert_sound(db, 20)
        index.change(db)
        db.execute("SELECT pgsieve_compact('items_idx')")
        index.assert_sound(db, 20)
