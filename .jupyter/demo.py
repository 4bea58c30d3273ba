"""`make demo`: run the extension notebook into a folder, and print its summary."""

import logging
import sys
from pathlib import Path

import papermill
from traitlets.config import Config

NOTEBOOK = Path(__file__).parents[1] / "notebooks" / "03_vocabulary_extension.ipynb"


def main(folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    report = folder.with_suffix(".ipynb")
    print(f"Teaching Llama 3 Hindi in {report}. The first run takes about a minute.", flush=True)
    # papermill's log would only say that the formatter black is not installed.
    logging.getLogger("papermill").setLevel(logging.ERROR)
    papermill.execute_notebook(
        NOTEBOOK,
        report,
        parameters={"tokenizer": "example:llama3", "corpus": "example:hi", "output_folder": str(folder)},
        progress_bar=sys.stderr.isatty(),
        # A kernel warns unless its connection is encrypted, which papermill's command line cannot ask for.
        config=Config(KernelManager={"transport_encryption": "auto"}),
    )
    print((folder / "summary.txt").read_text(encoding="utf-8"), end="")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
