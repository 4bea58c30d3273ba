"""The notebooks as they are committed, and the JupyterLab that `make lab` serves them in."""

import ast
import asyncio
import platform
import re
from pathlib import Path

import nbformat
import papermill
import pytest
from ipykernel.kernelspec import get_kernel_dict
from nbformat.sign import NotebookNotary
from notebook_runs import NOTEBOOKS, WIDGET, outputs
from traitlets.config import PyFileConfigLoader

import tokexp

CONFIG = PyFileConfigLoader("lab.py", str(NOTEBOOKS.parent / ".jupyter")).load_config()
ROOT = Path(CONFIG.ServerApp.root_dir)
each_notebook = pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)


def sources(path, kind):
    return [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == kind]


def test_the_lab_starts_on_an_index_of_every_notebook():
    index = (ROOT / CONFIG.LabApp.default_url.removeprefix("/lab/tree/")).read_text(encoding="utf-8")
    assert set(re.findall(r"\]\((\w+\.ipynb)\)", index)) == {path.name for path in NOTEBOOKS.glob("*.ipynb")}


@each_notebook
def test_links_lead_somewhere_under_the_served_root(path):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", "\n".join(sources(path, "markdown")))
    assert links
    for link, anchor in links:
        target = (path.parent / link).resolve()
        assert target.is_file() and target.is_relative_to(ROOT), link
        titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles)]


@each_notebook
def test_only_public_names_are_imported_unless_their_source_is_shown(path):
    code = "\n".join(sources(path, "code"))
    shown = set(", ".join(re.findall(r"^source\((.*)\)$", code, re.MULTILINE)).split(", "))
    public = {"tokexp": tokexp.__all__, "tokexp.display": tokexp.display.__all__}
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tokexp"):
            assert {alias.name for alias in node.names} <= {*public.get(node.module, ()), *shown}
    assert ".spec" not in code


@each_notebook
def test_the_saved_page_needs_no_kernel(path):
    notebook = nbformat.read(path, 4)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    for output in outputs(notebook):
        assert output.output_type != "error" and output.get("name") != "stderr"
        assert WIDGET not in output.get("data", {})


@each_notebook
def test_advice_to_use_a_corpus_object_works_in_the_parameters_cell(path):
    code = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    [at] = [at for at, cell in enumerate(code) if "parameters" in cell.metadata.get("tags", [])]
    assert any("import tokexp\n" in cell.source for cell in code[:at])
    assert re.search("^encoding = ", code[at].source, re.MULTILINE)


@each_notebook
def test_papermill_knows_every_parameter(path):
    """It cannot read a line with a second equals sign, and warns of such a parameter as unknown."""
    cells = nbformat.read(path, 4).cells
    [source] = [cell.source for cell in cells if "parameters" in cell.metadata.get("tags", [])]
    assert list(papermill.inspect_notebook(path)) == [line.targets[0].id for line in ast.parse(source).body]


def test_the_lab_gives_headings_the_anchors_of_github_and_saves_a_page_without_them(tmp_path):
    contents = CONFIG.ServerApp.contents_manager_class(root_dir=str(tmp_path))
    (tmp_path / "a.md").write_text(page := "# Splits\n\n## For `llama.cpp`\n\n```python\n# code\n```\n")
    opened = asyncio.run(contents.get("a.md"))
    assert re.findall(r'<a id="(.*?)"', opened["content"]) == ["for-llamacpp"]
    asyncio.run(contents.save(opened, "a.md"))
    assert (tmp_path / "a.md").read_text() == page


def test_the_lab_saves_a_widgets_plain_view_and_opens_a_notebook_as_its_kernel_would_leave_it(tmp_path):
    contents = CONFIG.ServerApp.contents_manager_class(root_dir=str(tmp_path))
    contents.notary = NotebookNotary(db_file=":memory:", secret=b"test")
    notebook = nbformat.read(NOTEBOOKS / "02_bpe_step_by_step.ipynb", 4)
    plain = dict(outputs(notebook)[0].data)
    outputs(notebook)[0].data[WIDGET] = {"model_id": "a"}
    notebook.metadata.language_info.version = "3.0.0"
    asyncio.run(contents.save({"type": "notebook", "content": notebook}, "a.ipynb"))

    opened = asyncio.run(contents.get("a.ipynb"))["content"]
    assert outputs(opened)[0].data == plain
    assert opened.metadata.language_info.version == platform.python_version()
    assert opened.metadata.kernelspec.display_name == get_kernel_dict()["display_name"]
