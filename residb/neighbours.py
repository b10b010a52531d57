"""Check that no file of the user's hides one of our packages, whose names are common words."""

import sys
import warnings
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("store", "ingest", "analysis")


def import_packages() -> None:
    """A script that is itself named like one of them is no clash, since it runs as `__main__`."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    for name in PACKAGES:
        found = find_spec(name)
        origin = Path(found.origin).resolve() if found and found.origin else None
        if origin and script and origin == Path(script).resolve() and name not in sys.modules:
            ours = PathFinder.find_spec(name, [str(ROOT)])
            assert ours
            assert ours.loader
            sys.modules[name] = module_from_spec(ours)
            ours.loader.exec_module(sys.modules[name])
        elif origin and origin != (ROOT / name / "__init__.py").resolve():
            _refuse(name, origin)
        _warn_of_hidden(name)


def _refuse(name: str, origin: Path) -> None:
    way_out = f"Rename it, such as to my_{name}.py"
    if origin.name == "__init__.py":
        way_out = "Rename its folder, or delete that file: the folder's modules then still import"
    raise ImportError(f"{origin} hides residb's own package `{name}`. {way_out}.") from None


def _warn_of_hidden(name: str) -> None:
    ours, *others = map(Path, import_module(name).__path__)
    taken = {path.stem for path in ours.iterdir() if not path.name.startswith("_")}
    for folder in (folder for folder in others if not (folder / "__init__.py").exists()):
        for path in sorted(folder.iterdir()):
            if path.stem in taken and (path.suffix == ".py" or any(path.glob("*.py"))):
                message = f"residb's own `{name}.{path.stem}` hides {path}. Rename it to import it."
                warnings.warn_explicit(message, RuntimeWarning, "residb", 0)
