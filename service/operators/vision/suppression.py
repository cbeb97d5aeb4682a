"""NonMaxSuppression. Each round settles the best few boxes left in every class, and drops those that they cover."""

from functools import partial
from typing import Literal

import numpy as np

from gpu.dtypes import BOOL, INDEX, INT32, INT64, UINT32
from gpu.errors import Invalid
from gpu.lazy.expr import Expr, fold, literal, unflatten
from gpu.lazy.host import values_of
from gpu.lazy.reductions import reduce, total
from gpu.lazy.scans import running_count, true_positions
from gpu.lazy.sorting import argsort, search, take_along
from gpu.lazy.tensor import Tensor, full, tabulate
from gpu.lazy.views import merge_axes
from gpu.runtime.values import Value, on_host
from service.graphs.running import Run
from service.operators.registry import operator

LEADERS = 32  # boxes settled in a round, a bit for each


def _bit(number: Expr) -> Expr:
    return literal(1, UINT32).call("shift_left", number.cast(UINT32))


def _has(bits: Expr, number: Expr) -> Expr:
    return (bits & _bit(number)) > 0


def _overlap(edges: Tensor, row: Expr, first: Expr, second: Expr) -> Expr:
    """The intersection of two boxes over their union."""
    one, other = ([edges[row, box, edge] for edge in range(4)] for box in (first, second))
    height, width = (one[side + 2].minimum(other[side + 2]) - one[side].maximum(other[side]) for side in (0, 1))
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (one, other)]
    shared = height * width
    return ((height > 0) & (width > 0)).where(shared / (areas[0] + areas[1] - shared), 0)


def _losses(scores: Tensor, least_score: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """A row of negated scores for each image and class, NaN for boxes that do not count; and the most that do."""
    rows = merge_axes(scores, 0, 2)
    counts = ~rows.is_nan() if least_score is None else rows > least_score
    return counts.where(-rows, float("nan")), reduce(total(counts.cast(INT32), [1]), "max", [0])


def _candidates(centred: bool, boxes: Tensor, losses: Tensor, most: Tensor) -> list[Tensor]:
    """For each row, best first: the boxes' numbers, their low and high edges, which are pending, and which kept."""
    order = argsort(losses, 1, first=values_of(most)[0])
    classes = losses.shape[0] // boxes.shape[0]

    def edge(row: Expr, place: Expr, part: Expr) -> Expr:
        a, b = (boxes[row // classes, order[row, place], part % 2 + offset] for offset in (0, 2))
        low, high = (a - b * 0.5, a + b * 0.5) if centred else (a.minimum(b), a.maximum(b))
        return (part < 2).where(low, high)

    pending = ~take_along(losses, order, 1).is_nan()
    return [order.cast(INT32), tabulate((*order.shape, 4), edge), pending, full(order.shape, False, BOOL)]


def _round(edges: Tensor, pending: Tensor, kept: Tensor, threshold: Tensor, limit: Tensor) -> list[Tensor]:
    """Gives the new `pending` and `kept`, and whether any box is still pending."""
    rows, length = pending.shape
    ranks = running_count(pending, 1).cast(INDEX)
    leaders = tabulate((rows, LEADERS), lambda row, n: search(length, lambda place: ranks[row, place] <= n))

    def covering(row: Expr, box: Expr, leader: Expr) -> Expr:
        return (_overlap(edges, row, box, leaders[row, leader]) > threshold[()]).where(_bit(leader), 0)

    def settled(row: Expr, winners: Expr, leader: Expr) -> Expr:
        wins = (leaders[row, leader] < length) & (covers[row, leaders[row, leader], 0] & winners).equals(0)
        return wins.where(winners | _bit(leader), winners)

    covers = total(tabulate((rows, length, LEADERS), covering), [2])
    winners = tabulate((rows, 1), lambda row, _: fold([LEADERS], literal(0, UINT32), partial(settled, row)))
    has_won = tabulate(pending.shape, lambda row, box: _has(winners[row, 0], ranks[row, box] - 1))
    kept = kept | (pending & (ranks <= LEADERS) & has_won)
    has_room = total(kept.cast(INT32), [1]) < limit
    pending = pending & (ranks > LEADERS) & (covers.reshape(pending.shape) & winners).equals(0) & has_room
    return [pending, kept, reduce(pending, "max", [0, 1])]


def _first_kept(kept: Tensor, limit: Tensor) -> list[Tensor]:
    chosen = kept & (running_count(kept, 1) <= limit)
    return [chosen, total(chosen.cast(INT32), [0, 1])]


def _selection(scores: Tensor, order: Tensor, chosen: Tensor, count: Tensor) -> Tensor:
    places = true_positions(chosen.reshape([chosen.size]), values_of(count)[0])

    def entry(number: Expr, column: Expr) -> Expr:
        row, place = unflatten(places[number], chosen.shape)
        image, label = unflatten(row, scores.shape[:2])
        return column.equals(0).where(image, column.equals(1).where(label, order[row, place].cast(INDEX)))

    return tabulate((places.size, 3), entry).cast(INT64)


def _setting(name: str, values: list[float] | None, default: float) -> float:
    """An empty tensor counts as left out."""
    if values and len(values) > 1:
        raise Invalid(f"{name} must be one number, not {len(values)}", code="shape_mismatch")
    return values[0] if values else default


@operator("NonMaxSuppression", mode="eager")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: list[float] | None = None,
    iou_threshold: list[float] | None = None,
    score_threshold: list[float] | None = None,
    *,
    run: Run,
    center_point_box: Literal[0, 1],
) -> Value:
    if len(scores.shape) != 3 or tuple(boxes.shape) != (scores.shape[0], scores.shape[2], 4):
        message = f"boxes of shape {list(boxes.shape)} do not go with scores of shape {list(scores.shape)}"
        raise Invalid(message, code="shape_mismatch")
    wanted = _setting("max_output_boxes_per_class", max_output_boxes_per_class, 0)
    limit = np.array(min(max(wanted, 0), scores.shape[2]), np.int32)
    threshold = np.array(_setting("iou_threshold", iou_threshold, 0), np.float32)
    least_score = np.array(_setting("score_threshold", score_threshold, 0), np.float32)
    if not 0 <= threshold <= 1:
        raise Invalid(f"iou_threshold is {threshold}, but must be from 0 to 1")
    nothing = np.empty((0, 3), np.int64)
    if limit == 0 or 0 in scores.shape:
        return nothing
    losses, most = run.lazily(_losses, scores, *([least_score] if score_threshold else []))
    if not on_host(most).item():
        return nothing
    order, edges, pending, kept = run.lazily(lambda *xs: _candidates(center_point_box == 1, *xs), boxes, losses, most)
    while True:
        pending, kept, more = run.lazily(_round, edges, pending, kept, threshold, limit)
        if not on_host(more).item():
            return run.lazily(_selection, scores, order, *run.lazily(_first_kept, kept, limit))[0]
