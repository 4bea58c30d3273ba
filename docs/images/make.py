"""Draws the README's picture: python docs/images/make.py CORPORA

CORPORA is the benchmarks' folder. It needs the `examples` extra, `chromium` on the PATH, and a font for
Devanagari such as Noto Sans.
"""

import base64
import io
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import tokexp
from tokexp import display
from tokexp.analysis.comparison import Comparison

PICTURE = Path(__file__).with_name("extension.png")
SENTENCE = tokexp.examples.prose("example:hi")[28]  # "The wedding lasted until morning, and ..."
LANGUAGES = {"Greek": "el", "Hindi": "hi", "Tamil": "ta", "Vietnamese": "vi"}
N_TOKENS = 8_000


def candidates(base: tokexp.Tokenizer, train: Path) -> dict[str, tokexp.Tokenizer]:
    splits = ("keep", "marks", "phrases")
    return {"Llama 3": base} | {f'split="{s}"': tokexp.extend(base, train, N_TOKENS, split=s) for s in splits}


def page(tokens: display.View, comparison: Comparison) -> str:
    plot = io.BytesIO()
    comparison.plot().figure.savefig(plot, dpi=220)
    return f"""<!doctype html><meta charset="utf-8">
    <body style="font:15px 'Noto Sans',sans-serif;margin:14px 20px;background:white">
    <p><b>Llama 3 with up to {N_TOKENS:,} new tokens.</b> One Hindi sentence; new tokens are orange.</p>
    {tokens.html}<p><b>News that it was not trained on</b>, with a tokenizer extended for each language</p>
    <img width="100%" src="data:image/png;base64,{base64.b64encode(plot.getvalue()).decode()}">"""


def main(corpora: Path) -> None:
    warnings.simplefilter("ignore", tokexp.TokexpWarning)
    base, trained, results = tokexp.load("example:llama3"), {}, []
    for language, code in LANGUAGES.items():
        trained[code] = candidates(base, corpora / f"{code}.train.txt")
        results.append(tokexp.compare(trained[code], {language: corpora / "parallel" / f"{code}.txt"}))
    shown = {name: trained["hi"][name] for name in ("Llama 3", 'split="keep"', 'split="marks"')}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "page.html")
        path.write_text(page(display.tokens(shown, SENTENCE), sum(results[1:], results[0])), encoding="utf-8")
        flags = ["--headless", "--disable-background-networking", "--hide-scrollbars"]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            flags.append("--no-sandbox")  # Chromium does not start as root otherwise
        size = ["--window-size=860,715", "--force-device-scale-factor=2"]
        subprocess.run(["chromium", *flags, *size, f"--screenshot={PICTURE}", path.as_uri()], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
