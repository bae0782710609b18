"""Where this machine keeps what can be fetched or built again."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("SHOAL_CACHE") or user_cache_path("shoal")).expanduser().absolute()
