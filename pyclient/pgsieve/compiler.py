"""Builds the extension, for setup.py, the command line and the tests alike.

A built extension is a folder with lib/pgsieve.so and share/extension/pgsieve*, which is the layout
that dynamic_library_path and extension_control_path expect.
"""

import hashlib
import os
import shlex
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs
from filelock import FileLock

from pgsieve.errors import PgsieveError
from pgsieve.postgres import Postgres, default_version
from pgsieve.programs import run
from pgsieve.progress import console, step
from pgsieve.provision import find_postgres

# Folders that setup.py adds to the package.
PREBUILT = "prebuilt"
BUNDLED_SOURCES = "sources"

# Folders of a built extension.
LIBRARIES = "lib"
SCRIPTS = "share/extension"

_PACKAGE = Path(__file__).resolve().parent
if (_PACKAGE / BUNDLED_SOURCES).is_dir():
    SOURCE_ROOT = _PACKAGE / BUNDLED_SOURCES
    _OBJECT_CACHE = platformdirs.user_cache_path("pgsieve") / "objects"
else:
    SOURCE_ROOT = _PACKAGE.parent.parent
    _OBJECT_CACHE = SOURCE_ROOT / "build" / "objects"
_C_SOURCES = SOURCE_ROOT / "extension"

_FLAGS = (
    "-O2",
    "-ftree-vectorize",
    "-g",
    "-std=gnu11",
    "-fPIC",
    "-fno-strict-aliasing",
    "-fwrapv",
    "-ffp-contract=off",  # fused multiply-adds would make results differ between CPUs
    "-fno-math-errno",
    "-fvisibility=hidden",
    "-D_GNU_SOURCE",
    "-Wall",
)


def compile_flags(postgres: Postgres) -> list[str]:
    return [
        *_FLAGS,
        f"-I{_C_SOURCES}",
        f"-isystem{postgres.server_headers}",
        f"-idirafter{postgres.client_headers}",
        f"-idirafter{_PACKAGE / 'shims'}",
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
    _write_scripts(output / SCRIPTS)
    (output / LIBRARIES).mkdir(parents=True, exist_ok=True)
    compiler = [
        *shlex.split(os.environ.get("CC") or "cc"),
        *compile_flags(postgres),
        *extra_flags,
        *shlex.split(os.environ.get("CFLAGS", "")),
    ]
    cache = _OBJECT_CACHE / _digest([postgres.version, *compiler])
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "lock"):
        objects = _update_objects(compiler, cache)
        library = output / LIBRARIES / "pgsieve.so"
        run(
            [*compiler, "-shared", "-o", library, *objects, *link_arguments, "-lm"],
            "could not link the extension",
        )


def _write_scripts(folder: Path) -> None:
    sql = SOURCE_ROOT / "sql"
    control = sql / "pgsieve.control"
    folder.mkdir(parents=True, exist_ok=True)
    for file in [control, *sql.glob("pgsieve--*--*.sql")]:
        shutil.copyfile(file, folder / file.name)
    parts = [part.read_bytes() for part in sorted(sql.glob("install/*.sql"))]
    (folder / f"pgsieve--{default_version(control)}.sql").write_bytes(b"\n".join(parts))


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _object_names() -> dict[Path, str]:
    """Names each source's object after its inputs. File times mislead after a pip upgrade."""
    headers = sorted([*_C_SOURCES.rglob("*.h"), *_C_SOURCES.rglob("*.inc")])
    shared = _digest([(header, header.read_bytes()) for header in headers])
    return {
        source: f"{source.stem}-{_digest([shared, source, source.read_bytes()])}.o"
        for source in sorted(_C_SOURCES.rglob("*.c"))
    }


def _update_objects(compiler: list[str], cache: Path) -> list[Path]:
    names = _object_names()
    for outdated in cache.glob("*.o"):
        if outdated.name not in names.values():
            outdated.unlink()
    missing = [source for source, name in names.items() if not (cache / name).exists()]
    if not missing:
        return [cache / name for name in names.values()]

    def compile_source(source: Path) -> str:
        partial = cache / f"partial-{names[source]}"
        warnings = run([*compiler, "-c", source, "-o", partial], f"could not compile {source.name}")
        if _object_names().get(source) == names[source]:  # not edited in the meantime
            partial.rename(cache / names[source])
        return warnings

    with (
        step("Compiling the extension", len(missing)) as advance,
        ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
    ):
        for warnings in pool.map(compile_source, missing):
            console.print(warnings, end="")
            advance(1)
    return _update_objects(compiler, cache)


if __name__ == "__main__":
    # In the format of compile_flags.txt, which clang-tidy and clangd read.
    print(*compile_flags(find_postgres()), sep="\n")
