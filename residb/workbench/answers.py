"""What the page asks of the model: the views of `look`, and whole commands."""

from collections.abc import Callable
from typing import Any

from analysis.experiment.registry import entries, experiments
from analysis.interventions.edits import Addition
from analysis.look.page import view_data
from analysis.look.seen import Seen
from residb.workbench.lines import lines_of, options_of
from residb.workbench.tables import table_of
from store.asking import runs_asked_for
from store.export import to_jsonable
from store.folder import Folder
from store.progress import telling


class Answers:
    """Runs the page's requests on one store and one model.

    Args:
        store: The store, sealed.
        choice: The options of `ModelChoice`, which every request gets.
    """

    def __init__(self, store: Folder, choice: dict[str, Any]) -> None:
        self.store, self.choice = store, choice
        self._kept: tuple[Any, Seen] | None = None

    def warm_up(self) -> None:
        """Import every command, and load the model."""
        experiments()
        seen = Seen(self.store, options_of("look", {"prompt": "a b"} | self.choice))
        with seen.running():
            seen.activations(0)
            if other := seen.prompt.task.versus:
                other.load()

    def forget(self) -> None:
        """Let go of the last prompt's activations, before a command needs the memory."""
        self._kept = None

    def answer(self, request: dict[str, Any], tell: Callable[[str], None]) -> dict[str, Any]:
        """Answer a view or a command. `tell` gets each line that a shell would have been shown."""
        with telling(tell):
            return self._view(request) if request["kind"] == "view" else self._command(request)

    def _view(self, request: dict[str, Any]) -> dict[str, Any]:
        """The views of one `turn` of the page share a prompt, and so its passes."""
        key = request["turn"], request["prompt"]
        if not self._kept or self._kept[0] != key:
            self.forget()
            options = options_of("look", request["prompt"] | self.choice)
            self._kept = key, Seen(self.store, options)
        prompt = self._kept[1].prompt
        view = request["view"]
        asked = options_of("look", request["prompt"] | view | self.choice)
        seen = self._kept[1].under(asked)
        with seen.running():
            data = view_data(seen, asked.show)
            added = [edit.norm for edit in prompt.edits if isinstance(edit, Addition)]
            about = prompt.for_pictures | {"condition": prompt.condition, "norm": [*added, None][0]}
        return to_jsonable(
            {"data": data, "prompt": about, "lines": lines_of(self.store, "look", asked, ".rows()")}
        )

    def _command(self, request: dict[str, Any]) -> dict[str, Any]:
        name = request["words"][0]
        command = entries()[name].load()
        choice = {key: value for key, value in self.choice.items() if hasattr(command.options, key)}
        options = options_of(name, request["options"] | choice)
        with runs_asked_for() as asked:
            rows = command.answer(self.store, options)
        return {
            "table": table_of(command.table(rows)),
            "runs": [run for run, one in asked.items() if not one.is_support],
            "lines": lines_of(self.store, name, options),
        }
