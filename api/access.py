"""Who may use the server."""

import hmac

from api.settings import Settings
from gpu.errors import Unauthorized


def check_key(settings: Settings, authorization: str | None) -> None:
    if settings.api_key is None:
        return
    scheme, _, key = (authorization or "").partition(" ")
    given, wanted = (text.encode(errors="replace") for text in (key.strip(), settings.api_key.get_secret_value()))
    if not hmac.compare_digest(given, wanted) or scheme.lower() != "bearer":
        raise Unauthorized("the API key is missing or wrong; send it as 'Authorization: Bearer KEY'")
