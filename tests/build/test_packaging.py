"""Building the extension, shipping it in a wheel, and installing it into another server."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from pgsieve.build import compiler
from pgsieve.build.home import create_readable_folder
from pgsieve.build.install import install_extension
from pgsieve.build.provision import find_postgres
from pgsieve.errors import PgsieveError
from pgsieve.server import Server, temporary_folder
from tests.support.commands import keep_a_row, pgsieve, value

ROOT = compiler.SOURCE_ROOT
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
OUTPUTS = {ROOT: {"build", "dist"}}
# Objects are named after their inputs, so a source that a package lacks is still missed.
CLONES_OBJECTS = {"PGSIEVE_OBJECT_CACHE": str(compiler.OBJECT_CACHE)}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """A wheel made from the sdist, so that it lacks whatever the sdist does."""
    folder = tmp_path_factory.mktemp("wheel")
    # setuptools writes into the tree that it packs, where other test runs may be at work.
    unwanted = shutil.ignore_patterns(".*", "*.egg-info")
    shutil.copytree(
        ROOT,
        folder / "tree",
        ignore=lambda parent, names: unwanted(parent, names) | OUTPUTS.get(Path(parent), set()),
    )
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, folder / "tree"],
        env=os.environ | CLONES_OBJECTS,
        check=True,
    )
    shutil.rmtree(folder / "tree")
    [built] = folder.glob("*.whl")
    return built


@pytest.fixture
def installed(wheel, tmp_path):
    """Variables that make pgsieve() run the wheel, from a folder that only its owner can read."""
    site = tmp_path / "site"
    site.mkdir(mode=0o700)
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    return {"PYTHONPATH": str(site), **CLONES_OBJECTS}


@pytest.fixture
def private():
    with temporary_folder() as parent:
        server = Server(parent / "server")
        yield server
        server.stop()


def test_the_wheel_fits_any_python_and_has_no_library_path_of_the_builder(wheel, installed):
    assert re.fullmatch(rf"pgsieve-{VERSION}-py3-none-linux_\w+\.whl", wheel.name)
    libraries = sorted(Path(installed["PYTHONPATH"]).rglob("*.so"))
    assert [library.name for library in libraries] == ["pgsieve.so", "pgsieve_rdma.so"]
    dynamic_sections = subprocess.check_output(["readelf", "--dynamic", *libraries], text=True)
    assert not re.search("RPATH|RUNPATH|libpython|libfabric", dynamic_sections)


def test_the_wheel_is_marked_as_typed(installed):
    assert Path(installed["PYTHONPATH"], "pgsieve/py.typed").exists()


def test_the_wheel_needs_no_compiler_and_an_upgrade_applies_at_the_next_start(installed, private):
    installed["CC"] = "/nonexistent/cc"
    versions = "SELECT array_agg(extversion) FROM pg_extension WHERE extname LIKE 'pgsieve%'"
    pgsieve("start", private.folder, **installed)
    assert value(private.uri, versions) == [VERSION]
    pgsieve("psql", private.folder, "-c", "CREATE EXTENSION pgsieve_rdma", **installed)
    keep_a_row(private.uri)

    [build] = Path(installed["PYTHONPATH"], "pgsieve", compiler.PREBUILT).iterdir()
    for control in (build / compiler.SCRIPTS).glob("*.control"):
        control.write_text(control.read_text().replace(VERSION, "99"))
        control.with_name(f"{control.stem}--{VERSION}--99.sql").write_text("SELECT 1;")
    with (build / "lib/pgsieve.so").open("ab") as library:
        library.write(b"rebuilt")
    pgsieve("stop", private.folder, **installed)
    pgsieve("start", private.folder, **installed)

    assert value(private.uri, versions) == ["99", "99"]
    assert value(private.uri, "SELECT answer FROM kept") == 42
    libraries = value(private.uri, "SHOW dynamic_library_path").split(":")[0]
    assert Path(libraries, "pgsieve.so").read_bytes().endswith(b"rebuilt")


@pytest.fixture
def other_pg_config():
    """A pg_config like the real one, but with library and share folders of the test's own."""
    postgres = find_postgres()
    with temporary_folder() as root:
        for folder in ("lib", "share/extension"):
            create_readable_folder(root / folder)
        shutil.copy(postgres.extension_folder / "vector.control", root / "share/extension")
        answers = {
            "--version": postgres.version,
            "--bindir": str(postgres.bin_folder),
            "--includedir": str(postgres.client_headers),
            "--includedir-server": str(postgres.server_headers),
            "--libdir": str(postgres.client_libraries),
            "--pkglibdir": str(root / "lib"),
            "--sharedir": str(root / "share"),
        }
        script = root / "pg_config"
        script.write_text(
            "#!/usr/bin/env python3\nimport sys\n"
            f"for option in sys.argv[1:]: print({answers!r}[option])\n"
        )
        script.chmod(0o755)
        yield script


def test_install_compiles_the_wheels_sources_for_another_server(
    installed, other_pg_config, connect
):
    root = other_pg_config.parent
    command = ["install", "--pg-config", other_pg_config]
    library = root / "lib/pgsieve.so"
    assert str(library) in pgsieve(*command, umask=0o077, **installed).stdout

    # A backend keeps the library that it has loaded, so this one must not have loaded any yet.
    connect().execute("DROP EXTENSION pgsieve")
    with connect() as session:
        session.execute(
            "SELECT set_config('dynamic_library_path', %s, false)", [f"{root}/lib:$libdir"]
        )
        session.execute(
            "SELECT set_config('extension_control_path', %s, false)", [f"{root}/share:$system"]
        )
        session.execute("CREATE EXTENSION pgsieve")
        session.execute("CREATE TABLE t AS SELECT 5::bigint AS hash")
        session.execute("CREATE INDEX ON t USING mih (hash)")
        first_inode = library.stat().st_ino

        pgsieve(*command, **installed)
        assert library.stat().st_ino != first_inode
        assert session.execute("SELECT hash <~> 6 FROM t").fetchone() == (2,)


def test_install_names_what_the_server_lacks(tmp_path):
    bare = replace(
        find_postgres(), extension_folder=tmp_path, library_folder=tmp_path, server_headers=tmp_path
    )
    with pytest.raises(PgsieveError, match="needs pgvector"):
        install_extension(bare)
    (tmp_path / "vector.control").write_text("default_version = '0.6.2'")
    with pytest.raises(PgsieveError, match=r"pgvector 0\.7 or later, but .* has 0\.6\.2"):
        install_extension(bare)
    (tmp_path / "vector.control").write_text("default_version = '0.10.0'")
    with pytest.raises(PgsieveError, match=r"needs PostgreSQL 16 to 18, but .* 15\.4"):
        install_extension(replace(bare, major=15, version="PostgreSQL 15.4"))
    with pytest.raises(PgsieveError, match="server headers"):
        install_extension(bare)
    assert os.listdir(tmp_path) == ["vector.control"]


def test_install_names_a_missing_compiler(other_pg_config):
    failed = pgsieve("install", "--pg-config", other_pg_config, CC="/nonexistent/cc", status=1)
    assert "cannot run /nonexistent/cc" in failed.stderr
    assert os.listdir(other_pg_config.parent / "lib") == []


def test_a_build_compiles_only_what_changed(tmp_path, monkeypatch):
    sources = tmp_path / "extension"
    (sources / "deep").mkdir(parents=True)
    (sources / "shared.h").write_text("#define N 1\n")
    (sources / "same.c").write_text('#include "shared.h"\nint one(void) { return N; }\n')
    (sources / "deep/same.c").write_text("int two(void) { return 2; }\n")
    monkeypatch.setattr(compiler, "_C_SOURCES", sources)
    monkeypatch.setattr(compiler, "OBJECT_CACHE", tmp_path / "cache")
    seen = set()

    def files_compiled():
        compiler.build_extension(find_postgres(), tmp_path / "output")
        new = {(path, path.stat().st_mtime_ns) for path in tmp_path.rglob("*.o")} - seen
        seen.update(new)
        return len(new)

    assert files_compiled() == 2
    assert files_compiled() == 0
    (sources / "deep/same.c").write_text("int two(void) { return oops; }\n")
    with pytest.raises(PgsieveError, match=r"(?s)could not compile same\.c.*oops"):
        files_compiled()
    (sources / "deep/same.c").write_text("int two(void) { return 3; }\n")
    assert files_compiled() == 1
    (sources / "shared.h").write_text("#define N 2\n")
    assert files_compiled() == 2

    copy = sources.copy(tmp_path / "copy")
    monkeypatch.setattr(compiler, "_C_SOURCES", copy)
    assert files_compiled() == 0
    (copy / "shared.h").unlink()
    with pytest.raises(PgsieveError, match=r"shared\.h"):
        files_compiled()


def test_without_libfabric_only_the_core_extension_is_built(tmp_path, monkeypatch):
    sources = tmp_path / "extension"
    (sources / "rdma").mkdir(parents=True)
    (sources / "core.c").write_text("int one(void) { return 1; }\n")
    (sources / "rdma/fabric.h").write_text("#error not installed\n")  # hides any real one
    (sources / "rdma/reader.c").write_text("#include <rdma/fabric.h>\n")
    monkeypatch.setattr(compiler, "_C_SOURCES", sources)
    monkeypatch.setattr(compiler, "OBJECT_CACHE", tmp_path / "cache")
    compiler.build_extension(find_postgres(), tmp_path / "output")
    built = {path.name for path in (tmp_path / "output").rglob("pgsieve*")}
    assert {"pgsieve.so", "pgsieve.control", f"pgsieve--{VERSION}.sql"} <= built
    assert not [name for name in built if "rdma" in name]
