"""Loads the operator's `--reward` file, whose own `app` or `model` module must shadow Rapport's."""

import runpy
import sys
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from app.training.offline.output import TrainingError
from model.training.offline.sequence_rewards import CustomRewardFunction

_RAPPORT_PACKAGES = ("app", "model")
_RAPPORT_DIRECTORY = Path(__file__).resolve().parents[3]  # contains those packages


class ImportScope:
    """While active, `app` and `model` are imported from `directory`, if it has such modules.

    Their entries in `sys.modules` are swapped, so that deferred imports and `pickle` also work.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._modules: dict[str, ModuleType] = {}  # the operator's, while the scope is inactive
        self._shadowed_names: set[str] = set()
        if directory != _RAPPORT_DIRECTORY:
            self._shadowed_names = {
                name
                for name in _RAPPORT_PACKAGES
                if (directory / f"{name}.py").is_file() or _list_sources(directory / name)
            }

    def list_package_sources(self) -> list[Path]:
        """Return the Python files of the packages in `directory` that shadow Rapport's."""
        names = sorted(self._shadowed_names)
        return [path for name in names for path in _list_sources(self._directory / name)]

    @contextmanager
    def activate(self) -> Generator[None]:
        if not self._shadowed_names:
            yield
            return
        rapport_modules = self._swap_modules(self._modules)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._modules = self._swap_modules(rapport_modules)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """The `sys.meta_path` hook. Submodules need none: they use their package's `__path__`."""
        if name not in self._shadowed_names:
            return None
        return PathFinder.find_spec(name, [str(self._directory)])

    def _swap_modules(self, modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
        """Replace the shadowed packages in `sys.modules` with `modules`, and return them."""
        names = [name for name in list(sys.modules) if name.split(".")[0] in self._shadowed_names]
        removed_modules = {name: sys.modules.pop(name) for name in names}
        sys.modules.update(modules)
        return removed_modules


@dataclass(frozen=True)
class RewardFile:
    function: CustomRewardFunction  # must be called while `import_scope` is active
    import_scope: ImportScope
    source_digests: list[str]  # of the file, its sibling modules and its shadowing packages


def load_reward_file(reference: str) -> RewardFile:
    """Run the file in `reference`, which is FILE.py:NAME, and return its function NAME."""
    file_name, _, function_name = reference.rpartition(":")
    path = Path(file_name)
    if not path.is_file():
        raise TrainingError(
            f"--reward {reference} is neither `bleu` nor FILE.py:NAME with a file that exists."
        )
    directory = path.resolve().parent
    # For its sibling modules. Last, so that none of them shadows a library that Rapport imports.
    sys.path.append(str(directory))
    import_scope = ImportScope(directory)
    try:
        with import_scope.activate():
            function = runpy.run_path(str(path)).get(function_name)
    except (Exception, SystemExit) as error:
        raise TrainingError(f"{path} raised {error!r}") from error
    if not callable(function):
        raise TrainingError(f"{path} has no function named {function_name}.")
    sources = [path, *sorted(directory.glob("*.py")), *import_scope.list_package_sources()]
    digests = [sha256(source.read_bytes()).hexdigest() for source in sources]
    return RewardFile(function, import_scope, digests)


def _list_sources(package_directory: Path) -> list[Path]:
    return sorted(package_directory.rglob("*.py"))
