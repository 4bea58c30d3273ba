import os
import subprocess
import sys
from pathlib import Path


def test_mutated_files_with_bounds_checks():
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    properties = Path(__file__).with_name("mutation_properties.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", properties]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
