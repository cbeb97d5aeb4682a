"""The models that a worker holds, parsed and with their traces."""

import math
from pathlib import Path

from cachetools import LRUCache

from service.graphs.graph import Graph
from service.graphs.loading import ModelSource, load_graph
from service.pool.jobs import ModelMissing

MODEL_OVERHEAD = 1 << 20  # bytes charged for each model's traces, so that tiny ones cannot pile up
MOST_SELECTIONS = 16  # of outputs, for one model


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

    def get(self, source: ModelSource) -> tuple[LoadedModel, bool]:
        """The model, and whether it was already here."""
        models = self._from_files if isinstance(source.content, Path) else self._sent
        if model := models.get(source.id):
            return model, True
        if source.content is None:
            raise ModelMissing(f"model {source.id} is no longer cached; send it again")
        model = models[source.id] = LoadedModel(load_graph(source.content), source.nbytes)
        return model, False
