"""The workbench's routes. Each asks the library for rows, and gives them as JSON."""

import asyncio
import io
import json
import threading
import time
from collections.abc import Awaitable, Callable
from functools import lru_cache
from importlib.resources import files
from typing import Any, Literal, TypeVar

import polars as pl
from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import Route

from analysis.experiment.channel import Channel
from analysis.experiment.registry import experiments
from analysis.signals.finding import sae_names
from residb.workbench import stored
from residb.workbench.lines import lines_of, options_of
from residb.workbench.model_link import ModelLink
from residb.workbench.tables import table_of
from store import catalog
from store.errors import UserError, in_words
from store.export import encoded, to_jsonable
from store.folder import Folder
from store.options import DescribeOptions, Format
from store.progress import telling
from store.queries import select
from store.reference import describe_view
from store.run import OWN_TABLE

T = TypeVar("T")

ROWS_ON_A_PAGE, MOST_ROWS, MOST_DOWNLOADED = 50, 100_000, 2_000_000
STATIC = {
    **{path.name: path for path in files("residb.workbench").joinpath("static").iterdir()},
    **{name: files("analysis.look") / name for name in ("pictures.js", "pictures.css")},
    "elements.js": files("analysis.report") / "templates" / "scripts" / "elements.js",
}
_REPORT_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; "
    "img-src data: blob:; frame-ancestors 'self'"
)
"""The report holds its own scripts, and Vega compiles expressions."""


class Edits(BaseModel):
    """The flags that the page may set. None of them names a model, or makes `look` store a run."""

    model_config = ConfigDict(extra="forbid")

    ablate: str | None = None
    add: str | None = None
    norms: float | None = None
    to: Literal["zero", "counterfactual"] | None = None
    at: str | None = None


class Prompt(Edits):
    prompt: str = ""
    answer: str | None = None
    foil: str | None = None
    counterfactual: str | None = None
    chat_template: bool | None = None
    special_tokens: bool | None = None


class View(BaseModel):
    model_config = ConfigDict(extra="forbid")

    show: str
    of: str | None = None
    k: int | None = None
    sae: str | None = None
    method: str | None = None
    at: str | None = None


class Asked(BaseModel):
    """The body of a request. Each route reads the fields that it needs."""

    model_config = ConfigDict(val_json_bytes="hex")

    prompt: Prompt = Prompt()
    view: View = View(show="next")
    turn: str = ""
    """Differs each time that the user submits, so that no stale pass or answer is reused."""
    edits: Edits = Edits()
    name: str = ""
    content: bytes = b""
    """A file of this `name`, which arrives in hexadecimal."""
    topic: stored.Topic = "examples"
    corpus: str = ""
    sequence: NonNegativeInt = 0
    position: NonNegativeInt | None = None
    query: str = ""
    page: NonNegativeInt = 0
    chart: dict[Literal["x", "y", "color", "mark"], str] = {}
    format: Format = "csv"


def application(store: Folder, channel: Channel, choice: dict[str, Any]) -> Starlette:
    """Make the web application of a store, whose model has the options in `choice`."""
    experiments()
    pages = Pages(store.sealed(), ModelLink(channel), choice)
    posts = [name for name in vars(Pages) if not name.startswith("_") and name != "report"]

    async def static(request: Request) -> Response:
        path = STATIC.get(request.path_params.get("name", "index.html"))
        return FileResponse(str(path)) if path else Response(status_code=404)

    routes = [Route("/", static), Route("/static/{name}", static), Route("/report", pages.report)]
    routes += [Route(f"/api/{n}", _endpoint(getattr(pages, n)), methods=["POST"]) for n in posts]
    return Starlette(routes=routes)


def _endpoint(answer: Callable[[Asked], Any]) -> Callable[[Request], Awaitable[Response]]:
    """Make a route of a function. A plain one runs in a thread, so that it blocks no other."""

    async def endpoint(request: Request) -> Response:
        try:
            asked = Asked.model_validate_json(await request.body() or "{}")
            is_async = asyncio.iscoroutinefunction(answer)
            work = answer(asked) if is_async else run_in_threadpool(answer, asked)
            result = await _unless_gone(request, work)
        except ValidationError as error:
            fault = error.errors()[0]
            return _json({"error": f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}."}, 400)
        except (UserError, OSError) as error:
            return _json({"error": in_words(error)}, 400)
        return result if isinstance(result, Response) else _json(result)

    return endpoint


def _json(value: Any, status: int = 200) -> Response:
    return Response(json.dumps(value), status, media_type="application/json")


async def _unless_gone(request: Request, work: Awaitable[T]) -> T | None:
    """Await some work, and cancel it if the browser gives up on the request."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    done, pending = await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
    for future in pending:
        future.cancel()
    return working.result() if working in done else None


class Pages:
    """Each public method but `report` answers POST /api/NAME."""

    def __init__(self, store: Folder, link: ModelLink, choice: dict[str, Any]) -> None:
        self._store, self._link, self._choice = store, link, choice
        self._reporting = threading.Lock()
        self._report = lru_cache(maxsize=1)(self._written_report)
        self._rows = lru_cache(maxsize=2)(self._answered)

    def about(self, _: Asked) -> dict[str, Any]:
        return {
            "model": self._choice["model"],
            "versus": self._choice.get("versus_model"),
            "store": str(self._store.path),
            "stamp": self._stamp(),
            "corpora": stored.corpora(self._store),
            "saes": sorted(sae_names(self._store)),
            "dictionarySets": stored.dictionary_sets(self._store, self._choice["model"]),
            "example": stored.first_example(self._store),
        }

    async def status(self, _: Asked) -> dict[str, Any]:
        try:
            model = await asyncio.wait_for(self._link.ask({"kind": "status"}), 1)
        except (TimeoutError, UserError):  # its process is still starting
            model = {"isLoading": True}
        job = self._link.job and self._link.job | {
            "seconds": time.time() - self._link.job["started"]
        }
        return model | {"job": job, "stamp": await run_in_threadpool(self._stamp)}

    async def look(self, asked: Asked) -> dict[str, Any]:
        request = asked.model_dump(include={"prompt", "view", "turn"}, exclude_none=True)
        return await self._link.ask(request | {"kind": "view", "words": ["look"]})

    async def promotes(self, asked: Asked) -> dict[str, Any]:
        options = {"signal": asked.name, "k": 5}
        return await self._link.ask({"kind": "command", "words": ["promotes"], "options": options})

    def part(self, asked: Asked) -> list[dict[str, Any]]:
        return to_jsonable(
            [*stored.about_part(self._store, self._choice["model"], asked.name, asked.topic)]
        )

    async def test(self, asked: Asked) -> None:
        options = asked.edits.model_dump(exclude_none=True) | {"corpus": asked.corpus}
        lines = lines_of(self._store, "behaviour", options_of("behaviour", options | self._choice))
        request = {"kind": "command", "words": ["behaviour"], "options": options}
        self._link.start_job(request, {"lines": lines, "corpus": asked.corpus})

    async def cancel(self, _: Asked) -> None:
        self._link.cancel_job()

    async def add_task(self, asked: Asked) -> dict[str, Any]:
        options = await run_in_threadpool(
            stored.task_to_ingest, self._store, asked.name, asked.content
        )
        return await self._link.ask({"kind": "command", "words": ["ingest"], "options": options})

    def runs(self, _: Asked) -> dict[str, Any]:
        answer = stored.panel(self._store, "listed_runs")
        return {key: answer[key] for key in ("table", "lines")}

    def prompts(self, asked: Asked) -> list[dict[str, Any]]:
        return stored.prompts(self._store, asked.corpus, asked.page)

    def passage(self, asked: Asked) -> dict[str, Any]:
        return stored.passage(self._store, asked.corpus, asked.sequence, asked.position)

    def views(self, _: Asked) -> list[dict[str, str]]:
        own = {run.spec["name"]: None for run in self._store.current(OWN_TABLE)}
        listed = [
            (view.name, view.area or "plugins", view.summary) for view in catalog.views().values()
        ]
        listed += [(name, "your tables", "") for name in own]
        return [dict(zip(("name", "area", "summary"), view, strict=True)) for view in listed]

    def describe(self, asked: Asked) -> dict[str, Any]:
        columns = describe_view(self._store, DescribeOptions(asked.name))
        return {"table": table_of(columns), "summary": catalog.views()[asked.name].summary}

    def sql(self, asked: Asked) -> dict[str, Any]:
        rows, notes = self._rows(asked.query, asked.turn)
        return {
            "table": table_of(rows[:MOST_ROWS].slice(asked.page * ROWS_ON_A_PAGE, ROWS_ON_A_PAGE)),
            "count": min(len(rows), MOST_ROWS),
            "hasMore": len(rows) > MOST_ROWS,
            "pageSize": ROWS_ON_A_PAGE,
            "notes": notes,
            "lines": stored.lines_of_query(self._store, asked.query, {}),
        }

    def chart(self, asked: Asked) -> dict[str, Any]:
        from analysis.charts.drawing import draw

        keywords = {"sql": asked.query} | {str(key): name for key, name in asked.chart.items()}
        draw(self._store, options_of("chart", keywords)).save(svg := io.StringIO(), format="svg")
        saving = options_of("chart", keywords | {"out": "chart.svg"})
        return {"svg": svg.getvalue(), "lines": lines_of(self._store, "chart", saving)}

    def download(self, asked: Asked) -> Response:
        rows = select(self._store, asked.query, limit=MOST_DOWNLOADED + 1)
        if len(rows) > MOST_DOWNLOADED:
            raise UserError(
                f"A download may have {MOST_DOWNLOADED:,} rows. Use `residb sql --out`."
            )
        return Response(encoded(rows, asked.format), media_type="application/octet-stream")

    def report_lines(self, _: Asked) -> dict[str, str]:
        """Have the report ready, or say why there is none."""
        self._report_now()
        return lines_of(self._store, "report", options_of("report", {}))

    def report(self, _: Request) -> Response:
        try:
            page = self._report_now()
        except UserError as error:
            return Response(str(error), 400, media_type="text/plain")
        return HTMLResponse(page, headers={"content-security-policy": _REPORT_POLICY})

    def _stamp(self) -> str:
        """A text that changes whenever a run is added, removed or made the latest."""
        folders = self._store.run_folders()
        times = [folder.stat().st_mtime_ns for folder in folders if folder.exists()]
        return f"{len(times)}-{max(times, default=0)}"

    def _report_now(self) -> str:
        with self._reporting:
            return self._report(self._stamp())

    def _written_report(self, _stamp: str) -> str:
        from analysis.report.page import report_page

        return report_page(self._store)

    def _answered(self, query: str, _turn: str) -> tuple[pl.DataFrame, list[str]]:
        """Answer a query once for all its pages, whose order might otherwise differ."""
        notes: list[str] = []
        with telling(notes.append):
            return select(self._store, query, limit=MOST_ROWS + 1), notes
