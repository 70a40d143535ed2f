"""The fixtures: builds of the extension, servers and databases."""

import itertools
from contextlib import ExitStack

import pytest

from pgsieve.build.compiler import build_extension
from pgsieve.build.provision import find_postgres
from pgsieve.server import temporary_folder
from tests.support import faults
from tests.support.other_servers import (
    OLDER_VERSIONS,
    older_postgres,
    server_in_container,
)
from tests.support.servers import ASSERTIONS, SETTINGS, ServerUnderTest, wait_until
from tests.support.sharding import images, shard_servers, sharded  # noqa: F401
from tests.support.soak import Run

_serial_numbers = itertools.count()


def pytest_addoption(parser):
    parser.addoption(
        "--postgres",
        choices=[*OLDER_VERSIONS, "docker"],
        help="run on an older PostgreSQL, or on the image in docker/",
    )


@pytest.fixture(scope="session")
def extension_build(tmp_path_factory, pytestconfig):
    """This run's own copy of the build, so that edits and other runs cannot change it."""
    chosen = pytestconfig.getoption("postgres")
    if chosen == "docker":
        pytest.skip("needs a server of its own, not the container's")
    elif chosen:
        with older_postgres(chosen, ASSERTIONS):
            yield None  # it is installed in the server's own folders
    else:
        output = tmp_path_factory.mktemp("extension")
        build_extension(find_postgres(), output, ASSERTIONS)
        yield output


def _server_factory(build):
    with temporary_folder() as parent, ExitStack() as cleanup:

        def start(build=build, **settings):
            folder = parent / f"server-{next(_serial_numbers)}"
            started = ServerUnderTest(folder, build, SETTINGS | settings, cleanup)
            started.start()
            return started

        yield start


@pytest.fixture
def start_server(extension_build):
    """start_server(**settings) gives a server of the test's own."""
    yield from _server_factory(extension_build)


@pytest.fixture(scope="session")
def _faulty_build(tmp_path_factory, extension_build):
    if extension_build is None:
        pytest.skip("needs PostgreSQL 18, which can load a build of the test's own")
    output = tmp_path_factory.mktemp("faulty")
    build_extension(find_postgres(), output, ASSERTIONS, faults.wrapping(faults.SOURCE))
    return output


@pytest.fixture
def start_faulty_server(_faulty_build):
    """As start_server, with a library that faults.py can make fail."""
    yield from _server_factory(_faulty_build)


@pytest.fixture
def run(request):
    """The seed and the budget of a test that has a long form."""
    seeded = Run(request.node.name)
    failures = request.session.testsfailed
    yield seeded
    if request.session.testsfailed == failures:
        seeded.record()


@pytest.fixture(scope="session")
def _start_shared_server(extension_build):
    yield from _server_factory(extension_build)


def _with_extension_in_template(server):
    with server.connect("template1") as template:
        template.execute("CREATE EXTENSION pgsieve CASCADE")
    return server


@pytest.fixture(scope="session")
def server(request):
    """The server that tests share. Each new database in it has the extension."""
    with ExitStack() as cleanup:
        if request.config.getoption("postgres") == "docker":
            shared = cleanup.enter_context(server_in_container(SETTINGS))
        else:
            shared = request.getfixturevalue("_start_shared_server")()
        yield _with_extension_in_template(shared)


def _own_database(server):
    database = f"test_{next(_serial_numbers)}"
    earlier_log = server.log_size()
    with server.connect() as admin:
        admin.execute(f"CREATE DATABASE {database}")
    connections = []

    def open_connection(**options):
        connections.append(server.connect(database, **options))
        return connections[-1]

    yield open_connection

    for connection in connections:
        connection.close()
    wait_until(server.accepts_connections)  # a crash must not fail the tests that follow
    with server.connect() as admin:
        admin.execute(f"DROP DATABASE {database} WITH (FORCE)")
    log = server.read_log(earlier_log)
    assert "was terminated by signal" not in log, f"a backend crashed:\n{log[-4000:]}"


@pytest.fixture
def connect(server):
    """connect(**psycopg_options) opens a connection to the test's own database."""
    yield from _own_database(server)


@pytest.fixture(scope="module")
def _faulty_server(_faulty_build):
    for start in _server_factory(_faulty_build):
        yield _with_extension_in_template(start())


@pytest.fixture
def connect_faulty(_faulty_server):
    """As connect, with a library that faults.py can make fail in any way short of a crash."""
    yield from _own_database(_faulty_server)


@pytest.fixture
def db(connect):
    """An autocommit connection to a fresh database that has the extension."""
    return connect()
