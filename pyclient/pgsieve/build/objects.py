"""Compiles the C files that have changed, on every core.

setuptools' build_ext cannot stand in for this. It compiles a library's files one at a time, all of
them if any is newer, and with Python's own flags; and it is gone by the time that `pgsieve install`
runs. File times also mislead after an upgrade, so an object is named after its inputs' contents.
Copies of the sources in different places can therefore share their objects.
"""

import hashlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from pgsieve.programs import run
from pgsieve.progress import console, step


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


@contextmanager
def compiled(
    compiler: list[str], root: Path, sources: set[Path], cache: Path
) -> Iterator[dict[Path, Path]]:
    """Each source's object. Other builds leave `cache` alone until the block ends."""

    def identify(file: Path) -> tuple[str, bytes]:
        return str(file.relative_to(root)), file.read_bytes()

    def name_objects() -> dict[Path, Path]:
        headers = sorted([*root.rglob("*.h"), *root.rglob("*.inc")])
        shared = digest(*map(identify, headers))
        return {one: cache / f"{digest(shared, identify(one))}.o" for one in sources}

    def compile_source(source: Path) -> str:
        partial = objects[source].with_suffix(".partial")
        warnings = run([*compiler, "-c", source, "-o", partial], f"could not compile {source.name}")
        partial.rename(objects[source])
        return warnings

    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "lock"):
        objects = name_objects()
        if missing := sorted(source for source in sources if not objects[source].exists()):
            try:
                with (
                    step("Compiling the extension", len(missing)) as advance,
                    ThreadPoolExecutor(os.process_cpu_count()) as pool,
                ):
                    for warnings in pool.map(compile_source, missing):
                        console.print(warnings, end="")
                        advance(1)
            finally:
                # Named afresh, because an object whose source was edited meanwhile is misnamed.
                for outdated in set(cache.glob("*.o")) - set(name_objects().values()):
                    outdated.unlink()
        yield objects
