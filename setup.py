"""Builds the Cython kernel. Everything else is declared in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

# No -march: the wheel must run on any x86-64 or arm64.
# Floats only rank, and are never NaN; saying so turns each min and max into one instruction.
FLAGS = ["-O3", "-g0", "-ffinite-math-only", "-fno-signed-zeros", "-fno-trapping-math"]

setup(
    ext_modules=cythonize(
        [
            Extension(f"_fastfit.{source.stem}", [source.as_posix()], extra_compile_args=FLAGS)
            for source in sorted(Path("_fastfit").glob("*.pyx"))
        ],
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
