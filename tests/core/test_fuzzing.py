"""core/ and the input functions under AddressSanitizer and UBSan, guided by libFuzzer.

The long form keeps its corpus, and any input that fails, in build/fuzz.
"""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from pgsieve.build import compiler
from pgsieve.build.compiler import LIBRARIES, build_extension
from pgsieve.build.provision import find_postgres
from pgsieve.server.account import server_account
from tests.support import faults, soak

TESTS = Path(__file__).parent
KEPT = soak.LEDGER.parent / "fuzz"

SANITIZERS = [
    "-O1" if soak.FORM else "-O0",  # the quick form spends longer compiling than running
    "-gline-tables-only",
    "-DUSE_ASSERT_CHECKING",
    "-fsanitize=address,undefined",
    "-fno-sanitize-recover=all",
    "-fsanitize-coverage=inline-8bit-counters,pc-table",
]
FUNCTIONS = [
    "fuzz(regproc, text[]) RETURNS int",
    "fuzz_floats(bytea, int, int, int, float8) RETURNS real[]",
    "fuzz_bits(bytea, int, int, int) RETURNS varbit",
    "fuzz_receive(bytea, regtype, int) RETURNS text",
]
# The backend keeps its own signals, and must have no second thread.
OPTIONS = ["-handle_int=0", "-handle_term=0", "-handle_usr1=0", "-handle_usr2=0", "-rss_limit_mb=0"]
OPTIONS += ["-timeout=0", "-max_len=2000", "-print_final_stats=1"]

INPUT_EXAMPLES = [
    b"\0\0\1\0\0" + b"\x3f\x80\0\0" * 3,
    b"\1<[1,-2.5e3],4,0.5>",
    b"\2[1,2]|3|1",
    b"\3[1,2]|3",
    b"\0040x00ff00ff00ff00ff|64",
    b"\00518446744073709551615|-1",
    b"\6[1,2,3]|70|5",
    b"\7\\x01ff|\\x0f00|3",
    b"\0100110|1100|0.5",
    b"\11<[1,2],3>|[1,1]|[0,9]",
]


def runtime(name):
    file = f"libclang_rt.{name}".format(platform.machine())
    found = shutil.which("clang") and subprocess.check_output(
        ["clang", f"-print-file-name={file}"], text=True
    )
    if not found or not Path(found.strip()).is_file():
        pytest.skip(f"not installed: clang with {file}")
    return found.strip()


@pytest.fixture(scope="module")
def sanitized_build(tmp_path_factory, extension_build):
    if extension_build is None:
        pytest.skip("needs PostgreSQL 18, which can load a build of the test's own")
    link = [*faults.wrapping(TESTS / "fuzz.c"), runtime("fuzzer_no_main-{}.a"), "-l:libstdc++.so.6"]
    output = tmp_path_factory.mktemp("sanitized")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", "clang")
        patch.setattr(compiler, "_finds_headers", lambda *_: False)  # pgsieve_rdma is not fuzzed
        # Or the sanitizer's own, empty coverage hooks would be found first.
        build_extension(find_postgres(), output, SANITIZERS, [*link, "-Wl,-Bsymbolic"])
    return output


def examples(target, rng):
    if target == "inputs":
        return INPUT_EXAMPLES
    tame = bytes(rng.randrange(192) for _ in range(1000))  # larger bytes give extreme numbers
    rows = [(20, rng.randbytes(200)), (230, tame)]
    return [
        bytes([variant, size, width - 1, 0, 40, 9]) + rng.randbytes(2) + body
        for variant, width in enumerate([61, 61, 61, 64, 64, 64])
        for size, body in rows
    ]


@soak.long_form
@pytest.mark.parametrize("target", ["inputs", "mih", "rbv", "scann"])
def test_fuzzer_finds_nothing(start_server, sanitized_build, target, run):
    server, account = start_server(), server_account()
    programs = server.bin_folder
    server.session().execute((TESTS / "fuzz.sql").read_text())
    server.stop()

    work, kept = server.folder / "fuzz", KEPT / target
    shutil.copytree(sanitized_build / LIBRARIES, work)
    (work / "corpus").mkdir()
    if soak.FORM and kept.exists():
        shutil.copytree(kept, work / "corpus", dirs_exist_ok=True)
    else:
        for number, example in enumerate(examples(target, run.rng)):
            (work / "corpus" / str(number)).write_bytes(example)
    for path in [work, *work.rglob("*")]:
        os.chown(path, account.uid, account.gid)

    seconds = run.seconds(quick=10, full=600)
    options = [*OPTIONS, f"-seed={soak.SEED}", f"-max_total_time={seconds:.0f}"]
    options += [] if soak.FORM else [f"-runs={20_000 if target == 'inputs' else 40}"]
    arguments = ",".join(["fuzz", *options, f"-artifact_prefix={work}/", f"{work}/corpus"])
    script = [f"CREATE FUNCTION {name} AS 'pgsieve' LANGUAGE c STRICT" for name in FUNCTIONS]
    script += [f"SELECT fuzz('fuzz_{target}', '{{{arguments}}}')"]
    result = subprocess.run(
        [
            *(programs / "postgres", "--single", "-F", "-D", server.data_folder),
            *(
                "-c",
                f"dynamic_library_path={work}:$libdir",
                "-c",
                "shared_buffers=32MB",
                "postgres",
            ),
        ],
        input="\n".join(script) + "\n",
        env={
            "PATH": os.environ["PATH"],
            "LD_PRELOAD": runtime("asan-{}.so"),
            "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0",
            "UBSAN_OPTIONS": "print_stacktrace=1",
        },
        cwd=work,
        user=account.uid,
        group=account.gid,
        capture_output=True,
        errors="replace",
        check=False,
    )
    if soak.FORM:
        shutil.copytree(work / "corpus", kept, dirs_exist_ok=True)
    for finding in work.glob("crash-*"):
        KEPT.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(finding, KEPT / f"{target}-{finding.name}")
    done = re.search(r"DONE +cov: (\d+).*Done (\d+) runs in (\d+) second", result.stderr, re.DOTALL)
    report = [line[:300] for line in result.stderr.splitlines() if not line.startswith("#")]
    assert done and result.returncode == 0, "\n".join(report[:40])
    assert int(done[1]) > 100, "the fuzzer saw no coverage"
    print(f"{done[1]} edges covered")
    run.counts.update({f"{target} inputs": int(done[2]), f"{target} seconds": int(done[3])})
