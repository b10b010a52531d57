"""The one check that every request passes: its host, its origin, its token and its size."""

import secrets
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOCAL = ("127.0.0.1", "localhost", "::1")
"""Any port will do, since an SSH tunnel may have another."""
MOST_BYTES = 2**20
HEADERS = {
    "content-security-policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class Door:
    """Lets in the owner's browser, which has shown the token once, and programs that send it.

    Args:
        application: What lies behind the door.
        secret: The value of the cookie that a browser gets for the token.
        name: Tells this store's cookie from those of others, since cookies ignore the port.
    """

    def __init__(self, application: ASGIApp, secret: str, name: str) -> None:
        self.application, self.secret, self.cookie = application, secret, f"residb-{name}"
        self.token = secrets.token_hex(24)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        answer = self._instead(Request(scope)) or self.application
        await answer(scope, receive, send_with_headers)

    def _instead(self, request: Request) -> Response | None:
        """Give the response that takes the application's place, or None to let the request in."""
        headers, host = request.headers, request.headers.get("host", "")
        is_opening = request.method == "GET" and request.scope["path"] == "/"
        is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_opening
        if (
            not _is_local(host)
            or is_foreign
            or headers.get("origin") not in (None, f"http://{host}")
        ):
            return PlainTextResponse("The workbench answers only its own page.", 403)
        shown = request.query_params.get("token") or headers.get("authorization", "")
        has_token = _matches(shown.removeprefix("token "), self.token)
        if not (has_token or _matches(request.cookies.get(self.cookie, ""), self.secret)):
            return PlainTextResponse("Open the address that `residb serve` printed.", 403)
        if is_opening and "token" in request.query_params:
            response = RedirectResponse("/", 303)
            response.set_cookie(self.cookie, self.secret, 30 * 24 * 3600, httponly=True)
            return response
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MOST_BYTES:
            return JSONResponse(
                {"error": f"A request may have {MOST_BYTES:,} bytes. Send less."}, 413
            )
        return None


def _is_local(host: str) -> bool:
    try:
        return "@" not in host and urlsplit(f"//{host}").hostname in LOCAL
    except ValueError:
        return False


def _matches(shown: str, expected: str) -> bool:
    return secrets.compare_digest(shown.encode(errors="replace"), expected.encode())
