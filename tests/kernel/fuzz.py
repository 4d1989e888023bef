"""Feeds damaged name lists to the byte parser, built with AddressSanitizer: `make fuzz`.

Usage: python -m tests.kernel.fuzz [ROUNDS [SEED]]
"""

import ctypes
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

ROOT = Path(__file__).parent.parent.parent
KNOWN = ["n1", "n2", "8-bytes.", "a-name-of-more-than-sixteen-bytes", 'quo"te', "back\\", "nö", "x" * 253]
# Enough names that the parser looks ahead.
_FILLERS = [f"filler-{n}" for n in range(24)]
_PIECES = [b'"', b"\\", b",", b"[", b"]", b" ", b"\n", b"\0", b"\xff", b'"n1"', b"\\u006e", b"null", b'""']
_SANITIZE = "-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"


def mutated(seed, count, fillers=()):
    rng = random.Random(seed)
    for _ in range(count):
        names = rng.sample(KNOWN, rng.randrange(len(KNOWN) + 1))
        names += rng.sample(fillers, rng.randrange(len(fillers) + 1))
        text = bytearray(json.dumps(names, separators=(rng.choice([",", " , "]), ":")).encode())
        for _ in range(rng.randrange(4)):
            at = rng.randrange(len(text) + 1)
            piece = rng.choice([b"", rng.choice(_PIECES), rng.randbytes(1)])
            text[at : rng.choice([at, at, at + 1, at + 3, len(text)])] = piece
        yield bytes(text)


def check_names(index, text):
    """Return whether the fast path took the text. If it did, msgspec must read the same names."""
    # A buffer of exactly this size, since the NUL that ends a bytes object would hide a read one too far.
    exact = (ctypes.c_ubyte * len(text)).from_buffer_copy(text) if len(text) > 16 else text
    offer = index.of_json(memoryview(exact).cast("B"))
    if offer is not None:
        assert offer.names() == msgspec.json.decode(text, type=list[str]), text
    return offer is not None


def fuzz(rounds, seed):
    from _fastfit import fit, names
    from _fastfit.query import Query
    from _fastfit.rules import Rules, Traits
    from _fastfit.table import Table

    assert not Path(names.__file__).is_relative_to(ROOT), "the sanitized build was not the one imported"
    table = Table()
    for number, name in enumerate(KNOWN):
        cards = [(f"{name}{n}", "gpu", "m", 1000 * (n + 1), 100, 10, 0, 0, False) for n in range(number)]
        table.set_node(Traits(name, {}, (), False), {"cpu": number}, cards, False, False)
    for name in _FILLERS:
        cards = [(f"{name}{n}", "gpu", "m", 4000, 100, 10, 0, 0, False) for n in range(2)]
        table.set_node(Traits(name, {}, (), False), {"cpu": 2}, cards, False, False)
    asks = [(), (("gpu", 1, 2500, 0, 0, 0, True),), (("gpu", 2, 1800, 0, 0, 0, True),) * 3]
    queries = [Query((("cpu", 2, False),), Rules(), asks=each) for each in asks]
    accepted = 0
    for number, text in enumerate(mutated(seed, rounds, _FILLERS)):
        if check_names(table.index, text):
            accepted += 1
            verdicts = fit.scan(table, queries[number % 3], table.index.of_json(text), [], True)
            failed = verdicts.failed_json(lambda code: (b'"no"', code % 2 == 0), 1 + number % 3)
            assert json.loads(verdicts.passed_json()) == verdicts.passed()
            assert len(json.loads(verdicts.scores_json(0))) >= sum(len(json.loads(each)) for each in failed)
    print(f"{rounds} inputs with seed {seed}, {accepted} on the fast path: no fault")


def build_and_fuzz(arguments):
    compiler = os.environ.get("CC", "cc")
    runtime = subprocess.check_output([compiler, "-print-file-name=libasan.so"], text=True).strip()
    if not Path(runtime).is_absolute():
        sys.exit(f"{compiler} has no libasan.so; set CC to a GCC that has")
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(
            ROOT / "_fastfit", Path(folder, "_fastfit"), ignore=shutil.ignore_patterns("*.so", "*.c")
        )
        shutil.copy(ROOT / "setup.py", folder)
        shutil.copy(__file__, folder)
        build = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
        subprocess.run(
            build, cwd=folder, env=os.environ | {"CFLAGS": _SANITIZE, "LDFLAGS": _SANITIZE}, check=True
        )
        # With Python's own allocator, the sanitizer would see one big block instead of each small one.
        watched = {"LD_PRELOAD": runtime, "PYTHONMALLOC": "malloc", "ASAN_OPTIONS": "detect_leaks=0"}
        inner = (
            f"import fuzz; fuzz.ROOT = fuzz.Path({str(ROOT)!r}); fuzz.fuzz({arguments[0]}, {arguments[1]})"
        )
        return subprocess.run([sys.executable, "-c", inner], cwd=folder, env=os.environ | watched).returncode


if __name__ == "__main__":
    given = [int(each) for each in sys.argv[1:]]
    sys.exit(build_and_fuzz(given + [500_000, random.randrange(1 << 30)][len(given) :]))
