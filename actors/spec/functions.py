"""Finds the Python functions that a team names as `module:function`."""

import importlib
import importlib.util
import sys
import threading
import traceback
from collections.abc import Callable
from difflib import get_close_matches
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from shoal.actors.spec.failure import Cause, ShoalError


class _TeamImports:
    """Keeps one team's folder importable at a time, so that two `steps.py` never meet."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._folder: Path | None = None
        self._imported_before: set[str] = set()
        self._put_away: dict[Path, dict[str, ModuleType]] = {}

    def switch_to(self, folder: Path) -> None:
        if folder != self._folder:
            if self._folder is not None:
                self._leave(self._folder)
            self._folder, self._imported_before = folder, set(sys.modules)
            sys.modules.update(self._put_away.pop(folder, {}) | sys.modules)
        if str(folder) not in sys.path:
            # After the standard library, which a stray secrets.py must not replace.
            installed = (at for at, entry in enumerate(sys.path) if entry.endswith("-packages"))
            sys.path.insert(next(installed, len(sys.path)), str(folder))

    def _leave(self, folder: Path) -> None:
        fresh = sys.modules.keys() - self._imported_before
        roots = {
            name for name in fresh if _lies_in(getattr(sys.modules[name], "__spec__", None), folder)
        }
        self._put_away[folder] = {
            name: sys.modules.pop(name) for name in fresh if name.partition(".")[0] in roots
        }
        if str(folder) in sys.path:
            sys.path.remove(str(folder))


_imports = _TeamImports()


def load_function(reference: str, folder: Path) -> Callable[..., Any]:
    """The function `module:function`, from the team's folder or from an installed package."""
    module_name, _, name = reference.partition(":")
    parts = [*module_name.split("."), name]
    if module_name.endswith(".py") or not all(part.isidentifier() for part in parts):
        raise _invalid(
            f"'{reference}' does not name a function; write module:function, such as"
            " steps:clean for clean() in steps.py"
        )
    with _imports.lock:
        module = _import(module_name, folder.resolve())
    if not hasattr(module, name):
        functions = [key for key, value in vars(module).items() if callable(value)]
        raise _invalid(f"module '{module_name}' has no function '{name}'{_hint(name, functions)}")
    function: object = getattr(module, name)
    if not callable(function):
        raise _invalid(f"'{reference}' is of type {type(function).__name__}, not a function")
    return function


def _import(name: str, folder: Path) -> ModuleType:
    _imports.switch_to(folder)
    if name not in sys.modules:
        importlib.invalidate_caches()
    _refuse_shadowed(name.partition(".")[0], folder)
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:  # importing runs the user's code
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            hint = _hint(name, [file.stem for file in folder.glob("*.py")])
            raise _invalid(
                f"there is no {name.replace('.', '/')}.py beside the team file and no installed"
                f" module '{name}'{hint}"
            ) from None
        raise _invalid(f"importing '{name}' failed{_explain(error, folder)}") from error


def _refuse_shadowed(name: str, folder: Path) -> None:
    own = PathFinder.find_spec(name, [str(folder)])
    if own is None or own.origin is None:
        return
    found = sys.modules[name].__spec__ if name in sys.modules else importlib.util.find_spec(name)
    if not _lies_in(found, folder):
        rival = "standard module" if name in sys.stdlib_module_names else "already loaded module"
        raise _invalid(
            f"{Path(own.origin).relative_to(folder)} is shadowed by the {rival} '{name}';"
            " give yours another name"
        )


def _lies_in(spec: ModuleSpec | None, folder: Path) -> bool:
    """Whether this is a top-level module or package of the folder itself."""
    if spec is None or "." in spec.name:
        return False
    places = spec.submodule_search_locations or ([str(spec.origin)] if spec.has_location else [])
    return any(Path(place).parent.resolve() == folder for place in places)


def _explain(error: BaseException, folder: Path) -> str:
    """The cause, and the last line of the team's own code that led to it."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    reason = str(error)
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
        reason = error.msg
    own = [
        f" at {Path(file).relative_to(folder)}:{line}"
        for file, line in places
        if Path(file).is_relative_to(folder) and file != __file__ and "site-packages" not in file
    ]
    return f"{own[-1] if own else ''}: {type(error).__name__}: {reason}"


def _hint(name: str, known: list[str]) -> str:
    return "".join(f"; did you mean '{match}'?" for match in get_close_matches(name, known, n=1))


def _invalid(message: str) -> ShoalError:
    return ShoalError(message, Cause.INVALID)


def is_function(text: str) -> bool:
    """Whether the text is written as `module:function`."""
    module, _, name = text.partition(":")
    return name.isidentifier() and all(part.isidentifier() for part in module.split("."))
