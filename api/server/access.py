"""Who may use the server."""

import hmac
import socket
from collections.abc import Mapping
from functools import cache, lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from api import page
from api.settings import Settings, names_in
from gpu.errors import Forbidden, Unauthorized

PROBES = frozenset({"/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready"})


def check_request(settings: Settings, path: str, headers: Mapping[bytes, str]) -> None:
    if path in PROBES:
        return
    check_site(settings, headers.get(b"host"), headers.get(b"origin"))
    if path not in page.FILES:  # a browser cannot send a key for them, and they hold no data
        check_key(settings, headers.get(b"authorization"))


def check_key(settings: Settings, authorization: str | None) -> None:
    if settings.api_key is None:
        return
    scheme, _, key = (authorization or "").partition(" ")
    given, wanted = (text.encode(errors="replace") for text in (key.strip(), settings.api_key.get_secret_value()))
    if not hmac.compare_digest(given, wanted) or scheme.lower() != "bearer":
        raise Unauthorized("the API key is missing or wrong; send it as 'Authorization: Bearer KEY'")


def check_site(settings: Settings, host: str | None, origin: str | None) -> None:
    """Another site's page gives itself away by its Origin, or by its Host if it pointed its own name at this one."""
    if host and not _is_our_host(host, settings.host, settings.allowed_hosts):
        message = f"this server does not answer to the host {host[:200]!r}; add it to --allowed-hosts"
        raise Forbidden(message, code="foreign_host")
    if origin is not None and not (
        origin.lower().partition("://")[2] == (host or "/").lower()
        or origin.lower() in {name.lower().rstrip("/") for name in names_in(settings.allowed_origins)}
    ):
        message = f"pages from {origin[:200]!r} may not use this server; add it to --allowed-origins"
        raise Forbidden(message, code="foreign_origin")


def check_sent_models(settings: Settings) -> None:
    if not (settings.allow_sent_models or settings.api_key or _is_loopback(settings.host)):
        message = "this server is open to the network, so it takes no models in requests"
        raise Forbidden(f"{message}; start it with --api-key or --allow-sent-models", code="sent_models_off")


@lru_cache(64)
def _is_our_host(host: str, listening_on: str, allowed: str) -> bool:
    names = {_host_name(name) for name in names_in(allowed)} - {""}
    if "*" in names or not (names or _is_loopback(listening_on)):
        return True
    name = _host_name(host)
    if name in {*names, "localhost", listening_on.lower()} or name.endswith(".localhost"):
        return True
    try:
        return ip_address(name).is_loopback
    except ValueError:
        return False


def _host_name(authority: str) -> str:
    try:
        return (urlsplit(f"//{authority}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


@cache
def _is_loopback(listening_on: str) -> bool:
    return ip_address(socket.getaddrinfo(listening_on, 0, type=socket.SOCK_STREAM)[0][4][0]).is_loopback
