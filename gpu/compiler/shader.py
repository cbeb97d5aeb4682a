"""Writes one shader: a kernel's template, with the expressions that it prints computed where they are cheapest."""

import itertools
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gpu.compiler import scalars
from gpu.compiler.bindings import Binding
from gpu.compiler.storage import LANES, Layout, Source
from gpu.compiler.target import Target
from gpu.compiler.templates import environment, prelude_for
from gpu.compiler.tiles import Problem
from gpu.dtypes import INDEX, STRING, DType
from gpu.errors import TooLarge, Unsupported
from gpu.lazy.expr import FALSE, TRUE, Expr, dot, fresh_variable, linear, literal, substitute, terms_of, walk
from gpu.lazy.sizes import always_at_least, always_equal, content, is_static

MOST_ITERATIONS = 65_000  # Mesa 22 silently ends a shader's loops at 65,535
_SCOPE = re.compile(r"^( *)@scope(\d+)\n", re.MULTILINE)


@dataclass(frozen=True)
class Kernel:
    """A shader and how to launch it. Only `parameters` and `workgroups` depend on sizes that vary."""

    name: str
    source: str
    sources: tuple[Source, ...]  # in the order of their bindings
    layout: Layout  # of the result
    parameters: tuple[int, ...]
    workgroups: int
    problem: Problem | None = None


@dataclass
class Scope:
    """A place in the template, just after some variables came to be."""

    number: int
    lines: list[str] = field(default_factory=list)
    names: dict[Any, str] = field(default_factory=dict)


class Shader:
    """Each value is computed once, right after the last variable it needs is declared, and so outside other loops."""

    def __init__(self, target: Target, output: Layout, *, owns_padding: bool = True) -> None:
        self.target, self.output, self.owns_padding = target, output, owns_padding
        self._written = self._bind("output", output, is_output=True)
        self._read: dict[Source, Binding] = {}
        self._parameters: dict[int, int] = {0: 0}  # the first is a zero that the driver cannot see
        self._scopes: list[Scope] = []
        self._declared: dict[Expr, Scope] = {}
        self._identifiers: dict[Expr, str] = {}
        self._siblings: dict[tuple[Expr, Expr], list[Expr]] = {}
        self._serials = itertools.count()

    def build(self, name: str, workgroups: int, **context: Any) -> Kernel:
        template = environment.get_template(f"kernels/{name}.wgsl")
        body = template.render(shader=self, declare=self.declare, store=self.store, workgroups=workgroups, **context)
        body = self._filled(body)
        bindings = environment.get_template("compiler/bindings.wgsl").render(
            read=self._read.values(), written=self._written, parameters=len(self._parameters)
        )
        if sum(binding.windows for binding in (self._written, *self._read.values())) > self.target.bindings:
            raise TooLarge(f"one kernel's tensors need more than the {self.target.bindings} bindings of this adapter")
        source = "\n\n".join([bindings.strip(), *prelude_for(bindings + body), body])
        return Kernel(name, source, tuple(self._read), self.output, tuple(self._parameters), workgroups)

    def share_loops(self, *values: Expr) -> None:
        """Lets the copies of a fold in `values`, which must not be nested, run in one loop and share its loads."""
        for part in walk(*values):
            if part.op == "fold":
                self._siblings.setdefault(part.detail, []).append(part)

    def declare(self, *variables: Expr) -> str:
        """Templates put this on a line after defining `variables`; with none, at the top of `main`."""
        self._scopes.append(Scope(len(self._scopes)))
        self._declared.update(dict.fromkeys(variables, self._scopes[-1]))
        return f"@scope{len(self._scopes) - 1}"

    def store(self, addresses: Sequence[Expr], values: Sequence[Expr], conditions: Sequence[Expr]) -> str:
        """The statements that write neighbouring elements: as one vector, where they provably make one."""
        dtype = self.output.dtype
        kept = [lane for lane, condition in enumerate(conditions) if condition is not FALSE]
        addresses, values, conditions = ([part[lane] for lane in kept] for part in (addresses, values, conditions))
        texts = [self._stored(value, dtype) for value in values]
        quads = [_quad_of(address) for address in addresses]
        first = quads[0] if quads else None
        whole = first and quads == [(first[0], lane) for lane in range(LANES)]
        if first and whole and (self.owns_padding or len(set(conditions)) == 1):
            self._written.quads = True
            calls = [f"store_quad({self.name_of(first[0])}, {', '.join(texts)});"]
        else:
            self._written.singles = True
            calls = [f"store({self.name_of(at)}, {text});" for at, text in zip(addresses, texts, strict=True)]
        return " ".join(
            call if condition is TRUE else f"if {self.name_of(condition)} {{ {call} }}"
            for call, condition in zip(calls, conditions, strict=False)
        )

    def _stored(self, value: Expr, dtype: DType) -> str:
        if value.op == "cast" and dtype.is_float and dtype.bits < 32 and value.args[0].dtype.wgsl == "f32":
            value = value.args[0]  # storing rounds it anyway
        return self.name_of(value)

    def name_of(self, expr: Expr) -> str:
        if expr.op == "variable":
            return self._identifiers.get(expr) or str(expr.detail[0])
        if expr.op == "linear" and not expr.args and is_static(expr.detail[1]):
            if not -(2**31) < expr.detail[1] < 2**31:
                raise TooLarge(f"a size or stride of {expr.detail[1]} does not fit in 32 bits")
            return str(expr.detail[1])
        scope = self._scope_of(expr)
        if expr not in scope.names:
            self._require(expr.dtype)
            scope.names[expr] = self._fold(expr, scope) if expr.op == "fold" else self._let(scope, self._text(expr))
        return scope.names[expr]

    def _scope_of(self, expr: Expr) -> Scope:
        scopes = (self._declared[variable] for variable in expr.variables)
        return max(scopes, key=lambda scope: scope.number, default=self._scopes[0])

    def _let(self, scope: Scope, text: str) -> str:
        name = f"v{next(self._serials)}"
        scope.lines.append(f"let {name} = {text};")
        return name

    def _text(self, expr: Expr) -> str:
        match expr.op:
            case "literal" if (value := expr.number) is not None:
                if expr.dtype.wgsl == "f32" and not (value * 256).is_integer():
                    # Likely a layer's own scale. As a parameter, it lets the layers share a pipeline.
                    return f"bitcast<f32>({self._parameter(scalars.float_bits(value))})"
                return scalars.number(value, expr.dtype)
            case "linear":
                return self._sum(expr)
            case "quotient":
                bounds = expr.args[0].bounds
                function = "divide_index" if bounds and always_at_least(bounds[0], 0) else "floor_divide_index"
                return f"{function}({self.name_of(expr.args[0])}, {self.name_of(literal(expr.detail))})"
            case "load":
                return self._load(expr)
        operands = [self.name_of(arg) for arg in expr.args]
        if expr.args[-1].dtype is INDEX and expr.args[-1].number is not None:
            operands[-1] = f"i32({operands[-1]})"
        return scalars.operation(expr, operands)

    def _parameter(self, value: int) -> str:
        slot = self._parameters.setdefault(value, len(self._parameters))
        return f"parameters[{slot // 4}][{slot % 4}]"

    def _sum(self, expr: Expr) -> str:
        terms, constant = terms_of(expr)
        if not terms:
            return self._parameter(constant)
        if not always_equal(constant, 0):
            return f"{self.name_of(linear(terms, 0))} + {self.name_of(literal(constant))}"
        scope = self._scope_of(expr)
        outer = {term: scale for term, scale in terms.items() if self._scope_of(term) is not scope}
        parts = [self.name_of(linear(outer, 0))] if outer else []
        for term, scale in terms.items():
            if term not in outer:
                parts.append(
                    self.name_of(term) + ("" if always_equal(scale, 1) else f" * {self.name_of(literal(scale))}")
                )
        return " + ".join(parts)

    def _load(self, expr: Expr) -> str:
        source = expr.detail
        if source not in self._read:
            self._read[source] = self._bind(f"input{len(self._read)}", source.layout)
        binding = self._read[source]
        quad = _quad_of(expr.args[0])
        if quad is None or not expr.variables:
            binding.singles = True
            return f"{binding.name}_at({self.name_of(expr.args[0])})"
        binding.quads = True
        index, lane = quad
        scope = self._scope_of(index)
        if (source, index) not in scope.names:
            scope.names[source, index] = self._let(scope, f"{binding.name}_quad({self.name_of(index)})")
        return f"{scope.names[source, index]}[{lane}]"

    def _fold(self, expr: Expr, scope: Scope) -> str:
        """Everything that the steps need from outside is emitted on the way, and so lands before the loop."""
        count = expr.detail[0].detail[1]
        if count > MOST_ITERATIONS:
            raise TooLarge(f"a loop of {count} steps in one thread is over the limit of {MOST_ITERATIONS}")
        folds = [other for other in self._siblings.get(expr.detail, ()) if self._scope_of(other) is scope] or [expr]
        counter, values = fresh_variable(count), [fresh_variable(dtype=expr.dtype) for _ in folds]
        step_name = self._identifiers[counter] = f"step{next(self._serials)}"
        names = [self._identifiers.setdefault(value, f"running{next(self._serials)}") for value in values]
        initials, limit = [self.name_of(fold.args[0]) for fold in folds], self.name_of(literal(count))
        marker = self.declare(counter, *values)
        steps = [
            self.name_of(substitute(fold.args[1], dict(zip(fold.detail, (counter, value), strict=True))))
            for fold, value in zip(folds, values, strict=True)
        ]
        scope.lines += [
            *(f"var {name}: {expr.dtype.wgsl} = {initial};" for name, initial in zip(names, initials, strict=True)),
            f"for (var {step_name} = 0; {step_name} < {limit}; {step_name}++) {{",
            f"    {marker}",
            *(f"    {name} = {step};" for name, step in zip(names, steps, strict=True)),
            "}",
        ]
        scope.names.update(zip(folds, names, strict=True))
        return scope.names[expr]

    def _filled(self, text: str) -> str:
        def lines(match: re.Match[str]) -> str:
            block = "".join(f"{line}\n" for line in self._scopes[int(match[2])].lines)
            return textwrap.indent(self._filled(block), match[1])

        return _SCOPE.sub(lines, text)

    def _bind(self, name: str, layout: Layout, *, is_output: bool = False) -> Binding:
        self._require(layout.dtype)
        return Binding(name, layout.dtype, self.target, self.target.windows(layout.nbytes), is_output)

    def _require(self, dtype: DType) -> None:
        if dtype is STRING or (dtype is not INDEX and dtype.wgsl not in self.target.types):
            raise Unsupported(f"this adapter cannot compute with {dtype}", code="unsupported_dtype")


def _quad_of(address: Expr) -> tuple[Expr, int] | None:
    """The vector that holds an address and the lane in it, if the lane is the same in every thread."""
    terms, constant = terms_of(address)
    lane = constant % LANES
    if not is_static(lane) or any(content(scale) % LANES for scale in terms.values()):
        return None
    return dot(terms, [scale // LANES for scale in terms.values()], constant // LANES), lane
