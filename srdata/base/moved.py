"""Earlier names of modules, which users' pickles and imports still hold."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

_MOVED = {
    "srdata.batches": "srdata.loading.batches",
    "srdata.datasets": "srdata.loading.datasets",
    "srdata.epochs": "srdata.loading.epochs",
    "srdata.loader": "srdata.loading.loader",
}


class _Redirect:
    """Answers an import of an earlier name with today's module. Nothing loads until then."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_MOVED[module.__name__])


def keep_importable() -> None:
    sys.meta_path.append(_Redirect())
