"""The course's settings for JupyterLab: jupyter lab --config .jupyter/lab.py"""

import os
from pathlib import Path
from typing import Any

from ipykernel.ipkernel import IPythonKernel
from jupyter_server.services.contents.largefilemanager import AsyncLargeFileManager

HERE = Path(__file__).resolve().parent
WIDGET = "application/vnd.jupyter.widget-view+json"


class Contents(AsyncLargeFileManager):
    async def get(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        """A kernel writes its Python's version into the notebook. If it differs, closing asks to save."""
        model = await super().get(*arguments, **options)
        if model["type"] == "notebook" and model["content"]:
            metadata = model["content"]["metadata"]
            if metadata.get("kernelspec", {}).get("name") == "python3":
                metadata["language_info"] = IPythonKernel.language_info
        return model

    async def save(self, model: dict[str, Any], path: str = "") -> dict[str, Any]:
        """A widget dies with its kernel, and a saved one opens as an error. Save its plain view instead."""
        if model.get("type") == "notebook":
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

# Containers often have no other user. The server still listens on localhost only, and asks for its token.
c.ServerApp.allow_root = hasattr(os, "geteuid") and os.geteuid() == 0

# A kernel warns at each start unless its connection is encrypted.
c.MappingKernelManager.transport_encryption = "auto"
