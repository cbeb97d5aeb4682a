"""Running totals of a model's requests."""

import time
from collections import Counter
from dataclasses import dataclass, field

from service.pool.jobs import Outcome


@dataclass
class Usage:
    requests: Counter[str] = field(default_factory=Counter)  # by stage
    nanoseconds: Counter[str] = field(default_factory=Counter)
    rows: int = 0
    executions: float = 0  # a request counts as its share of a batch
    last_at: float = 0

    def spent(self, stage: str, seconds: float) -> None:
        self.requests[stage] += 1
        self.nanoseconds[stage] += round(seconds * 1e9)

    def ran(self, outcome: Outcome, rows: int) -> None:
        self.spent("queue", outcome.activity.seconds["queue"])
        self.spent("compute_infer", outcome.seconds)
        for stage in ("compute_input", "compute_output"):  # not timed apart, but perf_analyzer needs equal counts
            self.spent(stage, 0)
        self.rows += rows
        self.executions += 1 / outcome.batch_size
        self.last_at = time.time()
