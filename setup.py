"""Builds the compiled op. The metadata is in pyproject.toml."""

import os
import shlex
import sys
from glob import glob

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext


class BuildPlainLibrary(build_ext):
    """The op uses nothing of Python, so its file name carries no Python version."""

    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


# As one unit it compiles in a third of the time, since the standard headers are read once.
parts = sorted(glob("ops/core/*.cc") + glob("ops/tensorflow/*.cc"))
flags = ["-std=c++17", "-O3", "-g0", "-fvisibility=hidden", "-Wall", "-Wextra"]
flags += ["-ffp-contract=off"]  # The image kernels must round as TensorFlow's do.
flags += shlex.split(os.environ.get("CXXFLAGS", ""))  # last, so that they win
op = Extension(
    "tfra.native.libtfra",
    sources=["ops/exports.cc"],
    depends=[*parts, *glob("ops/*/*.h")],
    language="c++",
    extra_compile_args=[*flags, *(word for part in parts for word in ("-include", part))],
    extra_link_args=["-pthread"],
    libraries=["dl"],
    optional=True,  # without a compiler, tfra still installs and reads through Python
)

setup(
    ext_modules=[op] if sys.platform == "linux" else [],
    cmdclass={"build_ext": BuildPlainLibrary, "bdist_wheel": WheelForAnyPython},
)
