"""The command and the Python line that stand under a panel, and give its numbers."""

import shlex
from typing import Any

from analysis.experiment.registry import entries
from analysis.experiment.spelling import Call
from residb.keywords import options_from
from store.folder import Folder


def options_of(name: str, keywords: dict[str, Any]) -> Any:
    """Check keywords as the Python method of this command would, and make its options."""
    return options_from(entries()[name].load().options, keywords)


def lines_of(store: Folder, name: str, options: Any, then: str = "") -> dict[str, str]:
    """Spell a command on this store for a shell and for Python, where `then` follows the call."""
    call, path = Call.of(name, options), str(store.path)
    head = f"residb {name}"
    shell = call.shell(type(options)).removeprefix(head)
    flag = f" --store {shlex.quote(path)}"
    return {
        "shell": head + (flag + shell if " -- " in shell else shell + flag),
        "python": f"residb.open({path!r}){call.python(type(options)).removeprefix('store')}{then}",
    }
