"""What picture and sentence encoders share: the optional libraries, loading, and telling them apart."""

import hashlib
import logging
import os
import re
import sys
import threading
from collections.abc import Callable, Container
from importlib.machinery import PathFinder
from importlib.metadata import distributions
from importlib.util import find_spec, module_from_spec
from typing import Any, TypeVar, cast

from firstsight.storage.errors import InputError, format_list

log = logging.getLogger(__name__)

TAG_LENGTH = 12  # hex digits of an encoder's fingerprint: 48 bits

_LIBRARIES = ("torch", "transformers", "sentence_transformers")

# Hugging Face's libraries read these when they are imported.
_QUIET = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DISABLE_SAFETENSORS_CONVERSION": "1",  # or they ask a web service to convert pickled weights
    "USE_HUB_KERNELS": "0",  # or they may download code from the hub, and run it
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_VERBOSITY": "error",
    "TRANSFORMERS_VERBOSITY": "error",
}

Encoder = TypeVar("Encoder")

_loaded: dict[Any, tuple[Any, Any]] = {}
_loading = threading.Lock()


def encoders_installed() -> bool:
    return all(map(find_spec, _LIBRARIES))


def full_name(name: str) -> str:
    """A folder by its absolute path, so that it means the same in a store and on a worker."""
    path = os.path.expanduser(name)
    return os.path.abspath(path) if os.path.isdir(path) else name


def load_once(
    load: Callable[..., Encoder], name: str, *args: Any, purpose: str, advice: str = "", quiet: bool = False
) -> Encoder:
    """``load(name, *args)``, once for all the threads of a process. Each `load` keeps only its latest.

    `purpose` and `advice` begin and end the message for a user who has not installed the libraries.
    """
    if not encoders_installed():
        raise InputError(
            f"{purpose} needs the optional encoders. In your clone of firstsight, run "
            f'`uv sync --extra encoders` or `pip install ".[encoders]"`{advice}'
        )
    if (os.path.isabs(name) or name.startswith((".", "~"))) and not os.path.isdir(name):
        raise InputError(f"{name}: no such folder. Name one that holds the encoder, wherever the step runs")
    with _loading:
        files = list(os.scandir(name)) if os.path.isdir(name) else []
        key = (name, args, max((file.stat().st_mtime_ns for file in files), default=0))
        if load not in _loaded or _loaded[load][0] != key:
            _prepare_imports()
            log.log(logging.DEBUG if quiet else logging.INFO, "Loading the encoder %s", name)
            try:
                _loaded[load] = key, load(name, *args)
            except InputError:
                raise
            except Exception as error:  # the libraries share no class of error
                reason = " ".join(str(error).split())[:400].rstrip(".")
                raise InputError(
                    f"the encoder {name} could not be loaded: {reason}. "
                    "Name a model on Hugging Face, or a folder that holds one, with safetensors weights"
                ) from error
        return cast(Encoder, _loaded[load][1])


def load_model(name: str) -> tuple[Any, set[str]]:
    """A model of transformers, and the names of its untrained weights, which can only be a pooler's."""
    import torch
    from transformers import AutoModel

    model, loading = AutoModel.from_pretrained(
        name, trust_remote_code=False, use_safetensors=True, dtype=torch.float32, output_loading_info=True
    )
    # transformers fills in missing weights at random. A classifier's file often lacks a pooler.
    missing = set(loading["missing_keys"])
    if needed := sorted(key for key in missing if not key.startswith("pooler.")):
        raise InputError(
            f"the encoder {name} has no weights for {format_list(needed, 3)}: name a complete model"
        )
    return model, missing


def weights_digest(model: Any, unused: Container[str]) -> str:
    digest = hashlib.sha256()
    for key, tensor in model.state_dict().items():
        if key not in unused:
            digest.update(tensor.contiguous().numpy())
    return digest.hexdigest()


def _prepare_imports() -> None:
    for variable, value in _QUIET.items():
        os.environ.setdefault(variable, value)
    # transformers imports a package named `kernels`. In a notebook or a worker that was started in a
    # clone of firstsight, our folder of that name would be found first.
    spec = PathFinder.find_spec(
        "kernels", [str(found.locate_file("")) for found in distributions(name="kernels")]
    )
    if spec and spec.loader and "kernels" not in sys.modules:
        sys.modules["kernels"] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules["kernels"])


def encoder_attribute(name: str, size: int, tag: str) -> str:
    return f"{name} at {size} pixels #{tag}"


def encoder_options(attribute: str | None) -> dict[str, Any]:
    """The options of `ingest` that give features like those with this `encoder` attribute.

    >>> encoder_options("facebook/dinov2-small at 112 pixels #12ab")
    {'encoder': 'facebook/dinov2-small', 'size': 112}
    """
    found = re.fullmatch(r"(?s)(.+) at (\d+) pixels #\w+", attribute or "")
    return {"encoder": found[1], "size": int(found[2])} if found else {}


def same_encoder(one: str | None, other: str | None) -> bool:
    """Whether two `encoder` attributes allow features to be compared. Features from dumps have none.

    The fingerprint at the end decides, so that a model and a copy of it in a folder are the same.

    >>> same_encoder("facebook/dinov2-small at 224 pixels #12ab", "/models/dino at 224 pixels #12ab")
    True
    """
    return not one or not other or one.rpartition("#")[2] == other.rpartition("#")[2]
