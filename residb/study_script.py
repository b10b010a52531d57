"""Write the commands that made a store's results as a script that repeats them."""

import logging
import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from analysis.experiment.registry import entries
from analysis.experiment.spelling import Call, Verbatim
from ingest.model.hub import IN_MEMORY
from store.asking import commands_of
from store.errors import UserError
from store.escaping import printable
from store.export import write_file
from store.folder import Folder

log = logging.getLogger("residb")

_MODEL = Verbatim('"$MODEL"', "MODEL")
_ABOUT = "Repeats a residb study in the store that RESIDB_STORE names, by default ./residb-store."
_SHELL = """#!/bin/sh
# {about}
set -eu
{model}
RESIDB_STORE="${{RESIDB_STORE:-residb-store}}"
case "$RESIDB_STORE" in /* | "~"*) ;; *) RESIDB_STORE="$PWD/$RESIDB_STORE" ;; esac
export RESIDB_STORE
"""
_PYTHON = """\"\"\"{about}\"\"\"

import os

import residb

{model}
store = residb.open()
"""
_IN_PYTHON = "import sys, residb; MODEL = sys.argv[1]; store = residb.open(); "


def write_script(store: Folder, out: Path) -> None:
    """Write a script for a shell, or for Python, as the ending of `out` says."""
    if (ending := out.suffix.lower()) not in (".sh", ".py"):
        raise UserError(f"A study cannot be saved as {out.name}. End it in .sh or .py.")
    steps = _steps(store)
    named = Counter(step["model"] for step in steps if isinstance(step.get("model"), str))
    model = next((name for name, _ in named.most_common() if _is_nameable(name)), "")
    is_shell = ending == ".sh"
    variable = f"MODEL={shlex.quote(model)}" if is_shell else f"MODEL = {model!r}"
    head = (_SHELL if is_shell else _PYTHON).format(about=_ABOUT, model=variable)
    lines = [*_lines(steps, model, is_shell)]
    write_file(out, "\n".join([head, *lines, ""]).encode())
    if is_shell:
        out.chmod(out.stat().st_mode | 0o111)
    if comments := [line for line in lines if line.startswith("# Not written")]:
        log.warning(
            "%d steps cannot be written down, so %s does not repeat the whole study. Its comments "
            "name them. The first: %s",
            *(len(comments), out.name, comments[0][2:]),
        )


def _is_nameable(model: str) -> bool:
    return not (model.startswith("game:") or IN_MEMORY.search(model))


def _steps(store: Folder) -> list[dict[str, Any]]:
    """List the commands behind the runs that the views show, each once, in the order of asking.

    A command whose rows a later one has replaced stays, since those between may have read them.
    """
    store.require()
    steps: dict[str, dict[str, Any]] = {}
    for run in store.current():
        commands = commands_of(run)
        if not commands and not run.supporting:
            what = f"store.put({run.spec['name']!r})" if run.kind.startswith("own_") else run.kind
            lacks = "its value" if run.kind.startswith("own_") else "its command"
            commands = [{"at": run.created_at, "line": f"{what}, run {run.id}", "lacks": [lacks]}]
        steps |= {command["at"]: command for command in commands}
    return [steps[time] for time in sorted(steps)]


def _lines(steps: list[dict[str, Any]], model: str, is_shell: bool) -> Iterator[str]:
    """Spell each step, after a change of folder if it names a relative path."""
    folder = None
    for step in steps:
        lacks = step.get("lacks")
        try:
            line = None if lacks else _spelled(step, model, is_shell)
        except (KeyError, TypeError, AttributeError):
            line, lacks = None, ["a command or an option that this installation lacks"]
        if line is None:
            yield printable(
                f"# Not written, for want of {' and '.join(map(str, lacks or ()))}: {step['line']}"
            )
            continue
        if step.get("folder") not in (None, folder):
            folder = str(step["folder"])
            move = f"cd {shlex.quote(folder)}" if is_shell else f"os.chdir({folder!r})"
            yield f"{move}  # relative paths start here"
        yield line


def _spelled(step: dict[str, Any], model: str, is_shell: bool) -> str:
    """Spell one command with the script's variable for its model, and on any device."""
    options = {key: value for key, value in step["options"].items() if key != "device"}
    if step["model"] == model and ("model" in options or step["name"] == "ingest"):
        options["model"] = _MODEL
    call, declared = Call(step["name"], options), entries()[step["name"]].load().options
    if not is_shell:
        return call.python(declared)
    if "edits" in options:
        return f'python -c {shlex.quote(_IN_PYTHON + call.python(declared))} "$MODEL"'
    return call.shell(declared)
