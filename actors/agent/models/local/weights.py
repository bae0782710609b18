"""Finds the GGUF file that a model names, building the default one on first use."""

from pathlib import Path

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.models import ModelSpec
from shoal.skills.cache import cache_folder

DEFAULT_FILE = "SmolLM3-3B-Q4_0.gguf"


def prepare(spec: ModelSpec, folder: Path) -> Path:
    """The model's weights, ready to serve. `folder` is the team's. The first call takes minutes."""
    if spec.name:
        return _checked((folder / Path(spec.name).expanduser()).absolute())
    weights = cache_folder() / "models" / DEFAULT_FILE
    if not weights.exists():
        from shoal.actors.agent.models.local.build import build

        build(weights)
    return _checked(weights)


def _checked(weights: Path) -> Path:
    try:
        with weights.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        cause = Cause.NOT_FOUND if isinstance(error, FileNotFoundError) else Cause.INVALID
        raise ShoalError(f"Cannot read the model {weights}: {error.strerror}.", cause) from None
    if magic != b"GGUF":
        raise ShoalError(f"The model {weights} is not a GGUF file.", Cause.INVALID)
    return weights
