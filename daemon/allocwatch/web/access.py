"""Who may use the API, and how much. It shows stacks and names, and can pause the job."""

import hmac
import ipaddress
import time
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

API = "/api/"
REQUESTS_PER_SECOND, BURST = 200, 1000
MAX_BODY = 64 << 10


class Access:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token
        self._allowance, self._counted = float(BURST), time.monotonic()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refuse(scope) if scope["type"] == "http" and scope["path"].startswith(API) else None
        await (refusal or self._app)(scope, receive, send)

    def _refuse(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        if self._token:
            scheme, _, offered = headers.get("authorization", "").strip().partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(
                offered.strip().encode("latin-1"), self._token.encode()
            ):
                return _error(401, "send the token as `Authorization: Bearer`", {"WWW-Authenticate": "Bearer"})
        elif reason := _not_local(scope, headers):
            return _error(403, f"{reason}; with no --token-file, the API answers only local clients")
        if "transfer-encoding" in headers:
            return _error(411, "a request's body needs a Content-Length")
        if int(headers.get("content-length", 0)) > MAX_BODY:
            return _error(413, f"a request's body may have {MAX_BODY} bytes at most")
        now = time.monotonic()
        self._allowance = min(BURST, self._allowance + (now - self._counted) * REQUESTS_PER_SECOND)
        self._counted = now
        if self._allowance < 1:
            return _error(429, f"the API serves {REQUESTS_PER_SECOND} requests a second at most", {"Retry-After": "1"})
        self._allowance -= 1
        return None


def _not_local(scope: Scope, headers: Headers) -> str | None:
    client = (scope.get("client") or ("",))[0]
    if client.removeprefix("::ffff:") not in ("127.0.0.1", "::1"):  # a service mesh forwards from 127.0.0.6
        return "this client is not at 127.0.0.1 or ::1"
    host = headers.get("host", "").lower()
    if not _is_local_name(host):  # another site's name can be made to resolve to this machine
        return "the Host header is not local"
    origin = headers.get("origin")
    if origin is not None and origin.lower().partition("://")[2] != host:
        return "the request comes from another site's page"
    if headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return "the request comes from another site's page"
    return None


def _is_local_name(host: str) -> bool:
    try:
        name = urlsplit("//" + host).hostname or ""
        return "@" not in host and (name.rstrip(".") == "localhost" or ipaddress.ip_address(name).is_loopback)
    except ValueError:
        return False


def _error(status: int, detail: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": detail}, status, headers)
