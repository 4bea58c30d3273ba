"""Running the committed notebooks: through papermill, or more quickly in this process."""

import ast
import io
import json
import os
import sys
import warnings
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path
from unittest import mock

import nbformat
import papermill
from matplotlib import pyplot

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
WIDGET = "application/vnd.jupyter.widget-view+json"
_KERNEL = """
from importlib.machinery import PathFinder
from ipykernel.kernelapp import launch_new_instance

find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in {without} else find(name, *rest)
launch_new_instance()
"""


@contextmanager
def own_kernel(folder, *, progress_bars=False, without=()):
    """The name of a kernel of this Python, since the user's "python3" may belong to another environment.

    It cannot import the modules in `without`.
    """
    kernel = folder / ".jupyter" / "kernels" / "tokexp-test"
    kernel.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-c", _KERNEL.format(without=list(without))]
    spec = {"argv": [*command, "-f", "{connection_file}"], "display_name": "", "language": "python"}
    (kernel / "kernel.json").write_text(json.dumps(spec))
    # torch's idle threads spin, which slows it tenfold when other tests share the cores.
    variables = {"OMP_NUM_THREADS": "1", "TQDM_DISABLE": "" if progress_bars else "1"}
    with mock.patch.dict(os.environ, JUPYTER_PATH=str(kernel.parents[1]), **variables):
        yield kernel.name


def run_notebook(name, tmp_path, *, kernel=None, **parameters):
    """Run a notebook such as "01_bytes_to_unicode" in the folder `tmp_path`, and return it executed.

    `kernel` has options for `own_kernel`. A cell that fails raises papermill.PapermillExecutionError, which
    has `.ename` and `.evalue`.
    """
    path = NOTEBOOKS / f"{name.removesuffix('.ipynb')}.ipynb"
    unknown = set(parameters) - set(papermill.inspect_notebook(path))
    assert not unknown, f"{path.name} has no parameters {unknown}"

    with own_kernel(tmp_path, **kernel or {}) as kernel_name:
        notebook = papermill.execute_notebook(
            path,
            tmp_path / path.name,
            parameters={
                key: str(value) if isinstance(value, Path) else value for key, value in parameters.items()
            },
            kernel_name=kernel_name,
            cwd=tmp_path,
            progress_bar=False,
            start_timeout=300,
        )
    noise = [output.text for output in outputs(notebook) if output.get("name") == "stderr"]
    assert not noise, noise
    return notebook


def run_cells(name, tmp_path, **parameters):
    """Run a notebook's cells in the folder `tmp_path` without a kernel, and return what they show."""
    names = {}
    with chdir(tmp_path), warnings.catch_warnings(), redirect_stdout(io.StringIO()) as shown:
        for cell in nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4).cells:
            if cell.cell_type == "code":
                _run_cell(cell.source, names)
            if "parameters" in cell.metadata.get("tags", []):
                assert set(parameters) <= set(names)
                names |= parameters
    return shown.getvalue()


def _run_cell(source, names):
    tree = ast.parse(source)
    last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, "cell", "exec"), names)
    if last and (value := eval(ast.unparse(last), names)) is not None and not source.endswith(";"):
        print(repr(value))
        getattr(value, "_repr_html_", str)()
    pyplot.close("all")


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def output_text(notebook):
    """All that an executed notebook printed or displayed as text, HTML or Markdown."""
    shown = [
        text
        for output in outputs(notebook)
        for kind, text in output.get("data", {}).items()
        if kind.startswith("text/")
    ]
    return "\n".join([output.get("text", "") for output in outputs(notebook)] + shown)
