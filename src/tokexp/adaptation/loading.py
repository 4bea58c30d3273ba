"""Loading a model with the right class. No code from its source runs, and nothing is unpickled."""

from __future__ import annotations

import importlib.util
import json
import os
from contextlib import suppress
from pathlib import Path

import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from torch import nn

from tokexp.errors import TokexpError, library_errors, shape_errors
from tokexp.formats import files, hub
from tokexp.model.tensors import transformer_of
from tokexp.tokenizer import Tokenizer, TokenizerLike, load

_MODULES, _LIBRARY_CONFIG = "modules.json", "config_sentence_transformers.json"
_BY_HAND = "Load it yourself, and give adapt the model with its tokenizer as base=."


def load_model(
    source: str | os.PathLike[str] | nn.Module, base: TokenizerLike | None, choices: dict[str, str]
) -> tuple[nn.Module, Tokenizer]:
    """The model and its own tokenizer."""
    if isinstance(source, str | os.PathLike):
        model, own = _from_name(os.path.expanduser(source), choices), source
    else:
        model, own = source, None
    if transformer_of(model) is not model:
        if not any(each.__name__ == "SentenceTransformer" for each in type(model).__mro__):
            raise TokexpError(f"adapt takes no {type(model).__name__}. Give its .model, with base=.")
        own = model.tokenizer
    if base is None and own is None:
        raise TokexpError("A transformers model needs its tokenizer too. Give it as base=.")
    return model, load(own if base is None else base)


def _from_name(name: str, choices: dict[str, str]) -> nn.Module:
    folder = _settings_folder(name)
    if folder is None or not (folder / "config.json").is_file():
        raise TokexpError(f"model must be a Hub id or a folder that holds a config.json, not {name!r}.")
    config = files.read_settings(folder / "config.json")
    device = torch.accelerator.current_accelerator().type if torch.accelerator.is_available() else "cpu"
    # Most CPUs are several times slower in half precision.
    options = {"dtype": "float32" if device == "cpu" else "auto", "weights_only": True}
    with library_errors(f"{name} cannot be loaded without running code from it, or is damaged. {_BY_HAND}"):
        architecture = str(next(iter(config.get("architectures") or []), "AutoModel"))
        if (folder / _MODULES).is_file() and "ForSequenceClassification" not in architecture:
            load_whole = _sentence_transformer(name, folder)
            model = load_whole(name, device=device, trust_remote_code=False, model_kwargs=options)
        elif from_pretrained := getattr(getattr(transformers, architecture, None), "from_pretrained", None):
            model = from_pretrained(name, trust_remote_code=False, **options).to(device)
        else:
            raise TokexpError(f"{name} is a {architecture:.80}, which transformers does not have. {_BY_HAND}")
    dtype = str(model.dtype).removeprefix("torch.")
    why = "as its files say" if config.get("architectures") else "with no head, since its config names none"
    choices["model"] = f"{type(model).__name__}, {why}, in {dtype} on {device}"
    return model.eval()


def _settings_folder(source: str | os.PathLike[str]) -> Path | None:
    """Where a model's small files are: in its own folder, or in the Hub's cache."""
    name = os.path.expanduser(source)
    if Path(name).exists() or not hub.ID.fullmatch(name):
        return Path(name) if Path(name).is_dir() else None
    return hub.download(name, ["config.json", _MODULES, _LIBRARY_CONFIG])


def _sentence_transformer(name: str, folder: Path) -> type[nn.Module]:
    """The class to load it with. Some versions would run a local folder's own modules without being asked."""
    with shape_errors(f"The {_MODULES} of {name} is damaged"):
        types = [module["type"] for module in json.loads(files.read_bytes(folder / _MODULES))]
        if foreign := [each for each in types if not each.startswith("sentence_transformers.")]:
            raise TokexpError(
                f"{name} needs code of its own ({foreign[0]:.80}), and tokexp runs none. {_BY_HAND}"
            )
    kind = files.read_settings(folder / _LIBRARY_CONFIG).get("model_type", "SentenceTransformer")
    if kind != "SentenceTransformer":
        raise TokexpError(f"{name} is a {kind!s:.80}, which adapt does not load. {_BY_HAND}")
    if importlib.util.find_spec("sentence_transformers") is None:
        raise TokexpError(f"{name} is a SentenceTransformer. Run pip install sentence-transformers.")
    return importlib.import_module("sentence_transformers").SentenceTransformer


def row_count(source: TokenizerLike | None, tok: Tokenizer, choices: dict[str, str]) -> int:
    """The rows of the model that `tok` came from, which a draft model must have too. 1 if there is none."""
    if isinstance(source, Tokenizer):  # Its name is a Hub id, or only the last part of a path.
        source = None if tok.recipe or "/" not in tok.spec.name else tok.spec.name
    name, config = getattr(source, "name_or_path", source), {}
    with suppress(TokexpError):  # A tokenizer may have no model beside it.
        if isinstance(name, str | os.PathLike) and name and (folder := _settings_folder(name)):
            config = files.read_settings(folder / "config.json")
    rows = (config.get("text_config") or config).get("vocab_size")
    if not isinstance(rows, int) or not len(tok) <= rows < 2 * len(tok):
        return 1
    choices["rows"] = f"{rows:,}, as in the config.json beside the tokenizer"
    return rows


def hub_id(model: nn.Module) -> str | None:
    """The model's Hub id, if it came from there. A folder's path is private."""
    name = transformer_of(model).config.name_or_path
    with suppress(ValueError):  # not a valid id
        if not Path(name).exists() and isinstance(try_to_load_from_cache(name, "config.json"), str):
            return name
    return None
