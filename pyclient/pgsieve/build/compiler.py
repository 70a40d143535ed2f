"""Builds the extension, for setup.py, the command line and the tests alike.

A built extension is a folder with lib/pgsieve*.so and share/extension/pgsieve*, which is the layout
that dynamic_library_path and extension_control_path expect. pgsieve_rdma is part of it only where
the headers of libfabric and libpq are installed.
"""

import os
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from pgsieve.build.objects import compiled, digest
from pgsieve.build.postgres import Postgres, default_version
from pgsieve.errors import PgsieveError
from pgsieve.programs import run

# Folders that setup.py adds to the package.
PREBUILT = "prebuilt"
BUNDLED_SOURCES = "sources"

# Folders of a built extension.
LIBRARIES = "lib"
SCRIPTS = "share/extension"

_PACKAGE = Path(__file__).resolve().parent.parent
if (_PACKAGE / BUNDLED_SOURCES).is_dir():
    SOURCE_ROOT = _PACKAGE / BUNDLED_SOURCES
    _USUAL_CACHE = platformdirs.user_cache_path("pgsieve") / "objects"
else:
    SOURCE_ROOT = _PACKAGE.parent.parent
    _USUAL_CACHE = SOURCE_ROOT / "build" / "objects"
OBJECT_CACHE = Path(os.environ.get("PGSIEVE_OBJECT_CACHE") or _USUAL_CACHE)
_C_SOURCES = SOURCE_ROOT / "extension"
_SHIMS = _PACKAGE / "build/shims"

_FOLDERS_OF_BOTH = ("bridge", "core/common", "core/mih")

# No -std: the code is both C17 and C23, and each compiler takes the newest that it knows well.
_FLAGS = (
    "-O2",
    "-ftree-vectorize",
    "-g",
    "-fPIC",
    "-fno-strict-aliasing",
    "-fwrapv",
    "-ffp-contract=off",  # fused multiply-adds would make results differ between CPUs
    "-fno-math-errno",
    "-fvisibility=hidden",
    "-D_GNU_SOURCE",
    "-Wall",
    "-Werror=implicit-function-declaration",  # or the library would build, and then fail to load
)


def compile_flags(postgres: Postgres) -> list[str]:
    return [
        *_FLAGS,
        f"-I{_C_SOURCES}",
        f"-isystem{postgres.server_headers}",
        f"-idirafter{postgres.client_headers}",
        f"-idirafter{_SHIMS}",
    ]


def provide_extension(postgres: Postgres, output: Path) -> None:
    """Fills `output` with the wheel's own build if that fits `postgres`, or else with a new one."""
    prebuilt = _PACKAGE / PREBUILT / str(postgres.major)
    if prebuilt.is_dir():
        shutil.copytree(prebuilt, output, dirs_exist_ok=True)
    else:
        build_extension(postgres, output)


def build_extension(
    postgres: Postgres,
    output: Path,
    extra_flags: Sequence[str] = (),
    link_arguments: Sequence[str] = (),
) -> None:
    """Builds into `output`, compiling only what has changed since the last build of its kind."""
    postgres.require_supported_version()
    if not (postgres.server_headers / "postgres.h").exists():
        raise PgsieveError(
            f"the server headers of {postgres.version} are not in {postgres.server_headers}. "
            f"Install them (on Debian: postgresql-server-dev-{postgres.major})."
        )
    _write_scripts("pgsieve", "install", output / SCRIPTS)
    (output / LIBRARIES).mkdir(parents=True, exist_ok=True)
    compiler = [
        *shlex.split(os.environ.get("CC") or "cc"),
        *compile_flags(postgres),
        *extra_flags,
        *shlex.split(os.environ.get("CFLAGS", "")),
    ]
    rdma = _sources_in("rdma")
    libraries = {"pgsieve": (_sources_in(".") - rdma, [*link_arguments, "-lm"])}
    if rdma and _finds_headers(compiler, "rdma/fabric.h", "libpq-fe.h"):
        _write_scripts("pgsieve_rdma", "rdma", output / SCRIPTS)
        # libfabric is not linked: the library loads it on first use.
        libpq = [f"-L{postgres.client_libraries}", "-lpq", "-lm"]
        libraries["pgsieve_rdma"] = (rdma | _sources_in(*_FOLDERS_OF_BOTH), libpq)
    wanted = {source for sources, _ in libraries.values() for source in sources}
    with compiled(compiler, _C_SOURCES, wanted, _cache_for(postgres, compiler)) as objects:
        for name, (sources, flags) in libraries.items():
            parts = [objects[source] for source in sorted(sources)]
            library = output / LIBRARIES / f"{name}.so"
            run([*compiler, "-shared", "-o", library, *parts, *flags], f"could not link {name}")


def _cache_for(postgres: Postgres, compiler: list[str]) -> Path:
    """The same folder for every copy of the sources, wherever it lies."""
    words = [word for word in compiler if not word.endswith((str(_C_SOURCES), str(_SHIMS)))]
    shims = [shim.read_bytes() for shim in sorted(_SHIMS.glob("*.h"))]
    return OBJECT_CACHE / digest(postgres.version, words, shims)


def _sources_in(*folders: str) -> set[Path]:
    return {source for folder in folders for source in (_C_SOURCES / folder).rglob("*.c")}


def _finds_headers(compiler: list[str], *headers: str) -> bool:
    includes = [f"-include{header}" for header in headers]
    try:
        run([*compiler, *includes, "-fsyntax-only", "-xc", os.devnull], "a header is missing")
    except PgsieveError:
        return False
    return True


def _write_scripts(extension: str, parts_folder: str, folder: Path) -> None:
    sql = SOURCE_ROOT / "sql"
    control = sql / f"{extension}.control"
    folder.mkdir(parents=True, exist_ok=True)
    for file in [control, *sql.glob(f"{extension}--*--*.sql")]:
        file.copy_into(folder)
    parts = [part.read_bytes() for part in sorted(sql.glob(f"{parts_folder}/*.sql"))]
    (folder / f"{extension}--{default_version(control)}.sql").write_bytes(b"\n".join(parts))
