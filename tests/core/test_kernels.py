"""Every vector kernel against its plain form, in core/ alone: the check_*.c programs here."""

import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent
EXTENSION = PROGRAMS.parent.parent / "extension"
FLAGS = ["-O2", "-ftree-vectorize", "-fno-strict-aliasing", "-fwrapv", "-ffp-contract=off"]
UNSUPPORTED = 77


@dataclass(frozen=True)
class Toolchain:
    compiler: tuple
    runner: tuple = ()
    header: str | None = None
    prelude: tuple = ()

    def lacks(self):
        programs = [self.compiler[0], *self.runner]
        missing = [program for program in programs if not shutil.which(program)]
        return missing + ([self.header] if self.header and not Path(self.header).exists() else [])


NATIVE = Toolchain(("cc",))
EMULATED_X86 = Toolchain(
    ("cc", "-O1", "-Wno-psabi"),
    header="/usr/include/simde/x86/avx512.h",
    prelude=(PROGRAMS / "emulated_x86.h",),
)
EMULATED_ARM = Toolchain(("aarch64-linux-gnu-gcc", "-static"), runner=("qemu-aarch64",))

LEVELS = {
    "avx2": ("avx2", NATIVE),
    "avx512": ("avx512", NATIVE),
    "avx512-emulated": ("avx512", EMULATED_X86),
    "neon": ("neon", NATIVE if platform.machine() == "aarch64" else EMULATED_ARM),
}


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """build(toolchain, source) gives a program, linked with all of core/."""

    def compile_in(folder, toolchain, *arguments):
        compiler, *options = toolchain.compiler
        command = [compiler, *FLAGS, *options, f"-I{EXTENSION}", *arguments]
        subprocess.run(command, cwd=folder, check=True)

    @cache
    def intrinsics(toolchain):
        """Options that include them precompiled, since they take longer than most files."""
        folder = tmp_path_factory.mktemp("intrinsics")
        headers = [*toolchain.prelude, EXTENSION / "core/common/intrinsics.h"]
        (folder / "all.h").write_text("".join(f'#include "{header}"\n' for header in headers))
        compile_in(folder, toolchain, "-c", "all.h", "-o", "all.h.gch")
        return "-include", folder / "all.h"

    @cache
    def core_objects(toolchain):
        folder = tmp_path_factory.mktemp("core")
        compile_in(folder, toolchain, *intrinsics(toolchain), "-c", PROGRAMS / "harness.c")
        for part in EXTENSION.glob("core/*/"):  # apart, since two may have files of one name
            (folder / part.name).mkdir()
            sources = part.glob("*.c")
            compile_in(folder / part.name, toolchain, *intrinsics(toolchain), "-c", *sources)
        return sorted(folder.rglob("*.o"))

    @cache
    def program(toolchain, source):
        folder = tmp_path_factory.mktemp(source.stem)
        compile_in(
            folder, toolchain, *intrinsics(toolchain), source, *core_objects(toolchain), "-lm"
        )
        return folder / "a.out"

    return program


@pytest.mark.parametrize("source", sorted(PROGRAMS.glob("check_*.c")), ids=lambda path: path.stem)
@pytest.mark.parametrize("name", LEVELS)
def test_kernel_agrees_with_its_plain_form(build, name, source):
    level, toolchain = LEVELS[name]
    if toolchain.lacks():
        pytest.skip(f"not installed: {', '.join(toolchain.lacks())}")
    command = [*toolchain.runner, build(toolchain, source), level]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == UNSUPPORTED:
        pytest.skip(f"this CPU lacks {level}")
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 0, "the program checked nothing"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 instructions")
def test_only_the_forms_of_a_level_use_its_instructions(extension_build):
    """And the loader chooses none of them, so pgsieve.kernel = plain runs none."""
    if extension_build is None:
        pytest.skip("the library is installed in the server's own folders")
    libraries = sorted(extension_build.glob("lib/*.so"))
    symbols = subprocess.check_output(["nm", "-P", *libraries], text=True)
    assert re.findall(r"^(\S+) i ", symbols, re.MULTILINE) == []

    code = subprocess.check_output(["objdump", "-d", "--no-show-raw-insn", *libraries], text=True)
    beyond_plain = [
        name
        for name, body in re.findall(r"^\w+ <(.+)>:\n((?:.+\n)*)", code, re.MULTILINE)
        if re.search(r":\t(v[a-z]|popcnt|pext|pdep)", body)
    ]
    assert beyond_plain
    assert [name for name in beyond_plain if not re.search("avx(2|512)", name)] == []
