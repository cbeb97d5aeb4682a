"""Einstein summation, as products of two operands at a time."""

import itertools
import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from gpu.errors import Invalid
from gpu.lazy.expr import ZERO
from gpu.lazy.reductions import contract, total
from gpu.lazy.sizes import typical
from gpu.lazy.tensor import Tensor, tabulate
from service.operators.registry import operator

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
MOST_COMPARED = 8  # operands among which the next pair is chosen


class Operand(NamedTuple):
    """A tensor with a distinct label on each axis. An ellipsis's axes are numbered from its end."""

    tensor: Tensor
    labels: list[str]

    def arranged(self, labels: Sequence[str]) -> Tensor:
        return self.tensor.permute([self.labels.index(label) for label in labels])

    def keeping(self, labels: Collection[str]) -> "Operand":
        """Summed over its other labels."""
        summed = total(self.tensor, [axis for axis, label in enumerate(self.labels) if label not in labels])
        kept = {label: extent for label, extent in zip(self.labels, summed.shape, strict=True) if label in labels}
        return Operand(summed.reshape(list(kept.values())), list(kept))


@operator("Einsum")
def einsum(*inputs: Tensor, equation: str) -> Tensor:
    terms, output = _parsed(equation, inputs)
    extents = _extents(terms, inputs)
    operands = [_without_repeats(x.widened(), labels, extents) for x, labels in zip(inputs, terms, strict=True)]
    while len(operands) > 1:
        pairs = itertools.combinations(range(min(len(operands), MOST_COMPARED)), 2)
        needs = {pair: _still_needed(operands, pair, output) for pair in pairs}
        first, second = min(needs, key=lambda pair: math.prod(typical(extents[label]) for label in needs[pair]))
        operands[first] = _product(operands[first], operands.pop(second), needs[first, second])
    return operands[0].keeping(output).arranged(output).cast(inputs[0].dtype)


def _parsed(equation: str, inputs: Sequence[Tensor]) -> tuple[list[list[str]], list[str]]:
    given, arrow, result = equation.replace(" ", "").partition("->")
    if len(texts := given.split(",")) != len(inputs):
        raise Invalid(f"the equation has {len(texts)} terms for {len(inputs)} inputs")
    terms = [_labels(text, x.rank - len(text.replace("...", ""))) for text, x in zip(texts, inputs, strict=True)]
    for text, labels, x in zip(texts, terms, inputs, strict=True):
        if len(labels) != x.rank:
            raise Invalid(f"term {text!r} does not fit shape {list(x.shape)}", code="shape_mismatch")
    used = [label for labels in terms for label in labels]
    if not arrow:
        result = "..." + "".join(sorted(label for label in used if label.isalpha() and used.count(label) == 1))
    output = _labels(result, len({label for label in used if label.isdigit()}))
    if len(set(output)) < len(output) or not set(output) <= set(used):
        raise Invalid(f"output term {result!r} repeats a letter or has one that no input has")
    return terms, output


def _labels(term: str, ellipsis_rank: int) -> list[str]:
    if not (parts := _TERM.fullmatch(term)):
        raise Invalid(f"term {term!r} must be letters with at most one ellipsis")
    return [*parts[1], *map(str, range(ellipsis_rank if parts[2] else 0, 0, -1)), *parts[3]]


def _extents(terms: list[list[str]], inputs: Sequence[Tensor]) -> dict[str, int]:
    """An axis of size 1 broadcasts against other operands, but not along a diagonal."""
    extents: dict[str, int] = {}
    for labels, x in zip(terms, inputs, strict=True):
        for label, extent in zip(labels, x.shape, strict=True):
            if extents.get(label, 1) == 1:
                extents[label] = extent
            if extent not in (1, extents[label]) or extent != x.shape[labels.index(label)]:
                name = repr(label) if label.isalpha() else "the ellipsis"
                shapes = ", ".join(str(list(x.shape)) for x in inputs)
                raise Invalid(f"shapes {shapes} disagree on the size of {name}", code="shape_mismatch")
    return extents


def _without_repeats(x: Tensor, labels: list[str], extents: dict[str, int]) -> Operand:
    """Takes diagonals, and drops the axes that broadcast."""
    kept = [label for label in dict.fromkeys(labels) if x.shape[labels.index(label)] == extents[label]]
    if kept == labels:
        return Operand(x, labels)
    shape = [extents[label] for label in kept]
    return Operand(tabulate(shape, lambda *at: x[[at[kept.index(n)] if n in kept else ZERO for n in labels]]), kept)


def _still_needed(operands: list[Operand], pair: tuple[int, int], output: list[str]) -> list[str]:
    """The pair's labels that the output or another operand has."""
    elsewhere = set(output).union(*(operand.labels for place, operand in enumerate(operands) if place not in pair))
    return sorted(elsewhere & {label for place in pair for label in operands[place].labels})


def _product(left: Operand, right: Operand, needed: list[str]) -> Operand:
    left, right = left.keeping(needed + right.labels), right.keeping(needed + left.labels)
    batch = [label for label in left.labels if label in right.labels and label in needed]
    inner = [label for label in left.labels if label not in needed]
    rows = [label for label in left.labels if label not in right.labels]
    columns = [label for label in right.labels if label not in left.labels]
    a, b = left.arranged(batch + rows + inner), right.arranged(batch + inner + columns)
    if inner:
        return Operand(contract(a, b, len(batch), len(inner)), batch + rows + columns)
    shape = a.shape + b.shape[len(batch) :]
    return Operand(
        tabulate(shape, lambda *at: a[at[: a.rank]] * b[at[: len(batch)] + at[a.rank :]]), batch + rows + columns
    )
