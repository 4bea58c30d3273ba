import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import tokexp
from tokexp.util.jit import inlined, jit

PACKAGE = Path(tokexp.__file__).parent


def test_kernels_load_and_run_where_no_folder_is_writable(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "tokexp", ignore=shutil.ignore_patterns("__pycache__"))
    # A file in each cache folder's place stops root too, which permissions would not.
    for package in list(copy.rglob("__init__.py")):
        package.with_name("__pycache__").touch()
    (home := tmp_path / "home").touch()
    modules = [
        ".".join(path.relative_to(tmp_path).with_suffix("").parts)
        for path in copy.rglob("*.py")
        if re.search(
            r"^(from|import) (numba|tokexp\.util\.jit)", path.read_text(encoding="utf-8"), re.MULTILINE
        )
    ]
    script = (
        f"import {', '.join(modules)}; print(tokexp.__file__, tokexp.util.jit.jit()(lambda x: x + 1)(41))"
    )
    environment = {**os.environ, "HOME": str(home), "XDG_CACHE_HOME": str(home), "NUMBA_CACHE_DIR": ""}

    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout == f"{copy / '__init__.py'} 42\n", done.stderr
    assert done.stderr.count("NUMBA_CACHE_DIR") == 1


def test_a_kernel_is_compiled_again_when_a_file_that_it_imports_changes(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "tokexp", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / "__init__.py").write_text("")
    (copy / "middle.py").write_text("from tokexp.constant import VALUE\n")
    (copy / "caller.py").write_text(
        "from tokexp.middle import VALUE\nfrom tokexp.util.jit import jit\n"
        "@jit()\ndef value():\n    return VALUE\n"
    )
    script = "from tokexp.caller import value; print(value(), sum(value.stats.cache_hits.values()))"

    def run(value):
        (copy / "constant.py").write_text(f"VALUE = {value}\n")
        return subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, text=True).split()

    assert [run(1), run(1), run(2)] == [["1", "0"], ["1", "1"], ["2", "0"]]


def test_a_bar_shows_while_a_kernel_compiles_and_is_wiped_afterwards(tmp_path):
    script = "from tokexp.encoding.bpe_kernel import token_at; import numpy; token_at(numpy.arange(1, 4), 1)"
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    environment.pop("TQDM_DISABLE", None)
    first, second = (
        subprocess.run(
            [sys.executable, "-c", script], env=environment, capture_output=True, check=True
        ).stderr
        for _ in range(2)
    )
    assert b"Compiling" in first and first.endswith(b" \r") and b"\n" not in first
    assert second == b""


def test_a_part_is_compiled_once_for_constants_and_narrow_integers():
    @inlined
    def double(number):
        return 2 * number

    @jit(cache=False)
    def total(numbers):
        return double(1) + double(2) + double(numbers[0])

    assert total(np.array([2**31 - 1], np.int32)) == 2 + 4 + 2**32 - 2
    assert len(double.signatures) == 1
