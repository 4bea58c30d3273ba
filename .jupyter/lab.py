"""The course's settings for JupyterLab: jupyter lab --config .jupyter/lab.py"""

import os
import re
from pathlib import Path
from typing import Any

from ipykernel.ipkernel import IPythonKernel
from jupyter_server.services.contents.largefilemanager import AsyncLargeFileManager

HERE = Path(__file__).resolve().parent
WIDGET = "application/vnd.jupyter.widget-view+json"
ANCHOR = re.compile(r'<a id="[\w-]*" class="added-by-lab"></a>')


def is_markdown(model: dict[str, Any], path: str) -> bool:
    return model.get("format") == "text" and path.endswith(".md")


def with_anchor(heading: re.Match[str]) -> str:
    """The manual's links name a heading as GitHub does, and Lab keeps its capitals and punctuation."""
    name = re.sub(r"[^\w -]", "", heading[1]).lower().replace(" ", "-")
    return f'{heading[0]}<a id="{name}" class="added-by-lab"></a>'


class Contents(AsyncLargeFileManager):
    async def get(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        model = await super().get(*arguments, **options)
        if is_markdown(model, model["path"]):
            model["content"] = re.sub(r"^##+ (.*\S)", with_anchor, model["content"], flags=re.MULTILINE)
        if model["type"] == "notebook" and model["content"]:
            # A kernel writes its Python's version into the notebook. If it differs, closing asks to save.
            metadata = model["content"]["metadata"]
            if metadata.get("kernelspec", {}).get("name") == "python3":
                metadata["language_info"] = IPythonKernel.language_info
        return model

    async def save(self, model: dict[str, Any], path: str = "") -> dict[str, Any]:
        if is_markdown(model, path):
            model["content"] = ANCHOR.sub("", model["content"])
        if model.get("type") == "notebook":
            # A widget dies with its kernel, and a saved one opens as an error. Save its plain view instead.
            for cell in model["content"]["cells"]:
                for output in cell.get("outputs", []):
                    output.get("data", {}).pop(WIDGET, None)
        return await super().save(model, path)


c = get_config()  # noqa: F821 (Jupyter provides it)

# The notebooks link to docs/ and data/, so the server must see the whole project.
c.ServerApp.root_dir = str(HERE.parent)
c.ServerApp.contents_manager_class = Contents
c.FileContentsManager.preferred_dir = "notebooks"
c.LabApp.default_url = "/lab/tree/notebooks/README.md"
c.LabApp.app_settings_dir = str(HERE)

# A login shell would reset the PATH, and the terminal would not find this environment's papermill.
if os.name == "posix":
    c.ServerApp.terminado_settings = {"shell_command": [os.environ.get("SHELL", "sh")]}

# Containers often have no other user. The server still listens on localhost only, and asks for its token.
c.ServerApp.allow_root = hasattr(os, "geteuid") and os.geteuid() == 0

# A kernel warns at each start unless its connection is encrypted.
c.MappingKernelManager.transport_encryption = "auto"
