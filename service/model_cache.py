"""The models that a worker holds, parsed and with their traces."""

import gc
import math
from collections import ChainMap
from pathlib import Path

from cachetools import LRUCache

from service.graphs.graph import Graph
from service.graphs.loading import ModelSource, Retired, Snapshot, load_graph
from service.pool.jobs import ModelMissing

MODEL_OVERHEAD = 1 << 20  # bytes charged for each model's traces, so that tiny ones cannot pile up
MOST_SELECTIONS = 16  # of outputs, for one model
REMEMBERED_RETIREMENTS = 1024


class LoadedModel:
    def __init__(self, graph: Graph, nbytes: int) -> None:
        self.graph, self.nbytes = graph, nbytes
        self._selections: LRUCache[tuple[str, ...], Graph] = LRUCache(MOST_SELECTIONS)

    def giving(self, outputs: tuple[str, ...]) -> Graph:
        if outputs not in self._selections:
            self._selections[outputs] = self.graph.only(outputs)
        return self._selections[outputs]


def charged_bytes(nbytes: int, cache_bytes: float) -> int:
    return math.ceil(min(nbytes + MODEL_OVERHEAD, cache_bytes))


class ModelCache:
    def __init__(self, room: int) -> None:
        self._from_files: dict[str, LoadedModel] = {}
        self._sent: LRUCache[str, LoadedModel] = LRUCache(room, lambda model: charged_bytes(model.nbytes, room))
        self._retired: LRUCache[str, None] = LRUCache(REMEMBERED_RETIREMENTS)

    def get(self, source: ModelSource) -> tuple[LoadedModel, bool]:
        """The model, and whether it was already here. Of a retired model, an empty graph is left."""
        if isinstance(source.content, Retired):
            self._retire([source.id])
            return LoadedModel(Graph({}, [], ChainMap(), []), 0), True
        if model := self._from_files.get(source.id) or self._sent.get(source.id):
            return model, True
        if source.content is None:
            raise ModelMissing(f"model {source.id} is no longer cached; send it again")
        model = LoadedModel(load_graph(source.content), source.nbytes)
        if not isinstance(source.content, Path | Snapshot):
            self._sent[source.id] = model
        elif source.id not in self._retired:  # a request may still arrive for a version that was replaced
            # With several devices, another worker may have taken the notice. Keep the one that still serves.
            slot = source.id.partition("@")[0]
            self._retire([held for held in self._from_files if held.partition("@")[0] == slot][:-1])
            self._from_files[source.id] = model
        return model, False

    def _retire(self, ids: list[str]) -> None:
        for retired in ids:
            self._retired[retired] = None
            if self._from_files.pop(retired, None):
                gc.collect()  # traces have cycles, and hold device memory
