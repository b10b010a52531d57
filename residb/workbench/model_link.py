"""The web server's side of the channel: requests to the model's process, and the page's one job."""

import asyncio
import json
import time
from collections.abc import Callable
from typing import Any

from analysis.experiment.channel import Channel, as_line
from store.errors import UserError

LONGEST_REPLY = 2**30


class ModelLink:
    """Asks the process that holds the model.

    Attributes:
        job: What the page shows of the latest job, or None if there has been none.
    """

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.job: dict[str, Any] | None = None
        self._running: asyncio.Task | None = None

    async def ask(
        self, request: dict[str, Any], on_progress: Callable[[dict], None] = lambda _: None
    ) -> dict[str, Any]:
        """Get a request's result, with its `notes`. To cancel this call stops the request."""
        path, notes = self.channel.socket, list[str]()
        reader, writer = await asyncio.open_unix_connection(path, limit=LONGEST_REPLY)
        try:
            writer.write(b" " + as_line(request))
            async for line in reader:
                reply = json.loads(line)
                if "error" in reply:
                    raise UserError(reply["error"])
                if "result" in reply:
                    return reply["result"] | {"notes": notes}
                notes += [reply["note"]] if "note" in reply else []
                on_progress(reply)
        except ConnectionError:
            pass
        finally:
            writer.close()
        raise UserError("The model's process has ended, perhaps for lack of memory. Try again.")

    def start_job(self, request: dict[str, Any], about: dict[str, Any]) -> None:
        """Run a command, which goes on if the page is closed."""
        if self._running and not self._running.done():
            raise UserError("A job is running. Wait for it, or cancel it.")
        job = self.job = about | {"state": "running", "started": time.time(), "said": []}

        def note(reply: dict) -> None:
            job["progress"] = reply.get("progress", job.get("progress"))
            job["said"] += [reply[key] for key in ("note", "waiting") if key in reply]

        async def run() -> None:
            try:
                job.update(await self.ask(request, note), state="done")
            except UserError as error:
                job.update(state="failed", error=str(error))

        self._running = asyncio.create_task(run())

    def cancel_job(self) -> None:
        if self.job and self._running and self._running.cancel():
            self.job["state"] = "cancelled"
