"""The WGSL files: kernel templates, and the prelude of functions that kernels draw on."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

import jinja2
from jinja2.runtime import Context

from gpu.lazy.expr import Expr, literal
from gpu.lazy.sizes import Size


@jinja2.pass_context
def _printed(context: Context, value: Any) -> Any:
    """Printing an expression or a varying size computes it in the shader."""
    return context["shader"].name_of(literal(value)) if isinstance(value, Expr | Size) else value


environment = jinja2.Environment(
    loader=jinja2.PackageLoader("gpu", "."),
    undefined=jinja2.StrictUndefined,
    finalize=_printed,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
environment.globals["zip"] = zip

_FUNCTION = re.compile(r"^fn (\w+)\(.*?^\}", re.MULTILINE | re.DOTALL)
_CALL = re.compile(r"\b(\w+)\(")


@cache
def prelude() -> dict[str, str]:
    """The source of each function, by name. A function starts with `fn` and ends with `}`, both in column 0."""
    names = environment.list_templates(filter_func=lambda name: name.startswith("prelude/"))
    source = "\n".join(environment.get_template(name).render() for name in names)
    return {match[1]: match[0] for match in _FUNCTION.finditer(source)}


def prelude_for(source: str) -> Iterable[str]:
    """The functions that `source` calls, directly or not."""
    found: dict[str, str] = {}
    pending = [source]
    while pending:
        for name in _CALL.findall(pending.pop()):
            if name not in found and name in prelude():
                found[name] = prelude()[name]
                pending.append(found[name])
    return found.values()
