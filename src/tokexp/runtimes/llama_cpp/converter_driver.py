"""A script that runs a llama.cpp checkout's converter, as it comes or with a given vocabulary.

`converter` starts it in a process of its own, with the path of a JSON job. It changes the converter
only in that process's memory, and imports nothing of tokexp.
"""

import importlib
import json
import sys
from pathlib import Path
from typing import Any, NoReturn

_PADDING = {"tokenizer.ggml.token_type": 5, "tokenizer.ggml.scores": -10_000.0}  # the type is "unused"
_TOKENS = "tokenizer.ggml.tokens"


def main(job: dict[str, Any]) -> None:
    script = Path(job["script"])
    sys.path[:0] = [str(script.parent), str(script.parent / "gguf-py")]
    _forbid_foreign_code()
    converter, gguf = importlib.import_module(script.stem), importlib.import_module("gguf")
    sys.argv = [str(script), job["folder"], "--outfile", job["outfile"]]
    if job.get("stock"):
        sys.argv.append("--vocab-only")
        converter.main()
        return

    # The classes have moved and been renamed over time.
    module = sys.modules.get("conversion.base", converter)
    model = getattr(module, "TextModel", None) or module.Model
    model.get_vocab_base_pre = lambda self, tokenizer: job["name"]
    if job["by_merges"]:  # Gemma 1 and 2 would insist on a tokenizer.model.
        model._set_vocab_sentencepiece = model._set_vocab_gpt2
    _fall_back_to_merges(model)
    write_header = gguf.GGUFWriter.write_header_to_file

    def write_header_with_vocabulary(writer: Any, *arguments: Any, **options: Any) -> None:
        _set_vocabulary(writer, job)
        write_header(writer, *arguments, **options)

    gguf.GGUFWriter.write_header_to_file = write_header_with_vocabulary
    converter.main()


def _fall_back_to_merges(model: Any) -> None:
    """Phi's architecture wants a tokenizer.model unless the tokenizer's class has the name it expects."""
    prepare_metadata = model.prepare_metadata

    def prepare_with_fallback(self: Any, *arguments: Any, **options: Any) -> None:
        set_own_vocabulary = self.set_vocab

        def set_vocab() -> None:
            try:
                set_own_vocabulary()
            except (ValueError, FileNotFoundError) as error:
                if "tokenizer.model" not in str(error):
                    raise
                self._set_vocab_gpt2()

        self.set_vocab = set_vocab
        prepare_metadata(self, *arguments, **options)

    model.prepare_metadata = prepare_with_fallback


def _forbid_foreign_code() -> None:
    """For some architectures the converter trusts the folder's Python files, or unpickles its weights."""
    import torch
    import transformers.dynamic_module_utils

    def refuse(*arguments: Any, **options: Any) -> NoReturn:
        sys.exit("It needs code or pickled data from the model's folder, which tokexp never runs.")

    load = transformers.AutoTokenizer.from_pretrained
    transformers.AutoTokenizer.from_pretrained = lambda *arguments, **options: load(
        *arguments, **options | {"trust_remote_code": False}
    )
    transformers.dynamic_module_utils.get_cached_module_file = torch.load = refuse


def _set_vocabulary(writer: Any, job: dict[str, Any]) -> None:
    """The converter's own fields stay, such as an architecture's stop tokens, unless they decide ids."""
    fields = writer.kv_data[0]
    if job["untied"] and not any("output.weight" in tensors for tensors in writer.tensors):
        sys.exit("It drops this architecture's output head, and the model's is not tied. Tie the head.")
    rows = len(fields[_TOKENS].value)
    for method, key, value in job["encoding"]:
        if key == _TOKENS:
            if len(value) > rows:
                sys.exit(f"It has rows for {rows:,} of {len(value):,} ids. Run resize_embeddings first.")
            value = value + [f"[PAD{index}]" for index in range(len(value), rows)]
        elif key in _PADDING:
            value = value + [_PADDING[key]] * (rows - len(value))
        fields.pop(key, None)
        getattr(writer, method)(key, value)
    for method, key, value in job["settings"]:
        if key not in fields:
            getattr(writer, method)(key, value)


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")))
