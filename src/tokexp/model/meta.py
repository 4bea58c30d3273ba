"""Asking a model's own class what depends on its vocabulary.

A meta model is the model built afresh from a config on PyTorch's meta device, where tensors have shapes but
no memory. Whatever differs between the meta models of two configs follows from the settings that differ. That
finds a routing table with a row for each token, or a module's own copy of the image token's id, with no
knowledge of the architecture. It is also what `from_pretrained` will expect of the saved model.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.utils import logging

from tokexp.errors import TokexpError
from tokexp.model.assignments import Assignment


def build_meta_model(model: PreTrainedModel, changes: Sequence[Assignment] = ()) -> nn.Module:
    """The meta model of `model`, as it would be after these changes to its configs."""
    copies: dict[int, object] = {}
    config = copy.deepcopy(model.config, copies)
    try:
        for owner, name, value in changes:
            if id(owner) in copies:
                setattr(copies[id(owner)], name, value)
        with quiet(), torch.device("meta"):
            if changes and hasattr(config, "validate"):  # `save_pretrained` makes the same check.
                config.validate()
            return _constructed(type(model), config)
    except Exception as error:
        which = "for another vocabulary" if changes else "from its config"
        raise TokexpError(
            f"{type(model).__name__} cannot be built {which} ({type(error).__name__}: {error!s:.200}), so a "
            "resized copy could not be loaded again. Fix that setting in model.config if it is wrong. "
            "Otherwise tokexp cannot resize this model."
        ) from error


def _constructed(kind: type, config: object) -> nn.Module:
    # A user's subclass may take more arguments than a config. Its parent then has to speak for it.
    for each in kind.__mro__:
        if getattr(each, "config_class", None) is not None:
            with suppress(TypeError):
                return each(config)
    return kind(config)


@contextmanager
def quiet() -> Iterator[None]:
    """Whatever a class has to say when it is built, it said when the model was loaded."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        logging.set_verbosity(verbosity)


def shapes(model: nn.Module) -> dict[str, tuple[int, ...]]:
    """The shape of each parameter and buffer, under every one of its names."""
    named = (*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False))
    return {name: tuple(tensor.shape) for name, tensor in named}


def derived_settings(model: PreTrainedModel, changes: Sequence[Assignment]) -> list[Assignment]:
    """Changes to the values that modules worked out from the config, such as their copies of ids."""
    before, after = (dict(build_meta_model(model, each).named_modules()) for each in ((), changes))
    found = []
    for path, module in model.named_modules():
        if path not in before or path not in after:
            continue
        old = vars(before[path])
        for name, value in vars(after[path]).items():
            if _data(value) != _data(old.get(name)):
                found.append(Assignment(module, name, value))
    return found


def _data(value: object, depth: int = 4) -> object:
    """The plain data in a value, for comparing. Tensors, modules and configs are dealt with elsewhere."""
    if isinstance(value, int | str):
        return value
    if not depth or callable(value) or torch.is_tensor(value) or hasattr(value, "to_dict"):
        return None
    if isinstance(value, list | tuple):
        return [_data(item, depth - 1) for item in value]
    if isinstance(value, set | frozenset):
        return {item for item in value if isinstance(item, int)}
    fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    return {
        key: data
        for key, item in fields.items()
        # Hooks are filed under numbers that count up, and a cached property is there only once it is used.
        if (data := _data(item, depth - 1)) is not None and not hasattr(type(value), str(key))
    } or None
