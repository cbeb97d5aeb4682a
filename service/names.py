"""Helps a user who got a name wrong."""

import difflib
from collections.abc import Iterable

MOST_LISTED = 40


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a sentence that says `name` is unknown."""
    options = {option.lower(): option for option in known}
    nearest = [options[match] for match in difflib.get_close_matches(name[:100].lower(), options, n=1, cutoff=0.5)]
    listed = f"; the choices are {', '.join(options.values())}" if 0 < len(options) <= MOST_LISTED else ""
    return listed + (f"; did you mean {nearest[0]!r}?" if nearest else "")
