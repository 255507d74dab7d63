"""A network's files, from the Hugging Face hub or a folder: its configuration, and safetensors."""

import functools
import hashlib
import json
import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Self

from distfrag._encoders.parts import Stored
from distfrag._runtime.errors import InputError

_SHORT_NAMES = {"dinov2": "timm/vit_small_patch14_dinov2.lvd142m"}
_FILES = "config.json", "model.safetensors"
_HUB = "hf-hub:"


def require_extra() -> None:
    if missing := [name for name in ("torch", "timm") if find_spec(name) is None]:
        raise InputError(f"a network needs {' and '.join(missing)}; run: pip install 'distfrag[networks]'")


def full_name(name: str) -> str:
    """Return a folder's absolute path, or "hf-hub:" and the name on the hub."""
    name = _SHORT_NAMES.get(name, name).replace("hf_hub:", _HUB, 1)
    if os.path.isdir(folder := os.path.expanduser(name)):
        return os.path.abspath(folder)
    if not name.startswith((_HUB, "timm/")):
        raise InputError(
            f"`encoder` must be words, pixels, whitened, dinov2, a name that starts with timm/ or {_HUB}, "
            f"or a folder, not {name!r}"
        )
    return _HUB + name.removeprefix(_HUB)


def _fetch(name: str, file: str, revision: str = "") -> Path:
    """Return where a file of a network lies. One that the hub's cache holds needs no connection."""
    if not name.startswith(_HUB):
        if not (path := Path(name, file)).is_file():
            raise InputError(f"{name} has no {file}; a network's folder holds {' and '.join(_FILES)}")
        return path
    from huggingface_hub import hf_hub_download

    repository, _, asked = name.removeprefix(_HUB).partition("@")
    try:
        return Path(hf_hub_download(repository, file, revision=revision or asked or None))
    except Exception as error:  # The hub's errors, and those of whichever library it connects by.
        raise InputError(
            f"cannot fetch {file} of {repository} from the Hugging Face hub ({type(error).__name__}); "
            f"check the name, access and connection, or give a folder that holds {' and '.join(_FILES)}"
        ) from None


def _sha256(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Weights:
    """Which network a model uses. `config` is the JSON of timm's architecture and preprocessing."""

    name: Annotated[str, Stored("name")]
    revision: Annotated[str, Stored("revision")]
    sha256: Annotated[str, Stored("sha256")]
    config: Annotated[str, Stored("config")]

    @classmethod
    def fetch(cls, name: str) -> Self:
        name = full_name(name)
        require_extra()
        try:
            found = json.loads(_fetch(name, _FILES[0]).read_bytes())
            config = {"architecture": found["architecture"], "model_args": found.get("model_args") or {}}
            config["pretrained_cfg"] = found["pretrained_cfg"] | {"num_classes": found["num_classes"]}
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError):
            raise InputError(
                f"the {_FILES[0]} of {name} is not one of timm; give a model that timm saved"
            ) from None
        path = _fetch(name, _FILES[1])
        revision = path.parent.name if name.startswith(_HUB) else ""  # The hub's cache has a folder for each.
        return cls(name, revision, _sha256(path), json.dumps(config, sort_keys=True))

    @functools.cached_property
    def described(self) -> dict[str, Any]:
        return dict(json.loads(self.config))

    @functools.cached_property
    def path(self) -> Path:
        """The driver asks for it as it plans, and the answer travels to the workers with the model."""
        require_extra()
        return _fetch(self.name, _FILES[1], self.revision)

    def checked_path(self) -> Path:
        """Return the file of the weights. A machine that cannot see the driver's copy fetches its own."""
        path = self.path if self.path.is_file() else _fetch(self.name, _FILES[1], self.revision)
        if _sha256(path) != self.sha256:
            raise InputError(
                f"{path} holds other weights than those of the fit, whose SHA-256 is {self.sha256}; "
                "restore them, or fit the model again"
            )
        return path
