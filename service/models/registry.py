"""Loads, finds, swaps and unloads models."""

import asyncio
import itertools
import logging
from collections.abc import Coroutine, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from cachetools import LRUCache

from gpu.errors import Error, Invalid, NotFound, Unavailable
from service.graphs.loading import ModelSource, Retired, take_snapshot
from service.model_cache import charged_bytes
from service.models.finding import ModelFile, Repository, by_name
from service.models.model import Model
from service.models.warming import warm
from service.names import suggestion
from service.pool.jobs import Job
from service.pool.pool import Pool

log = logging.getLogger(__name__)


@dataclass
class Versions:
    """Everything under one name."""

    serving: dict[int, Model] = field(default_factory=dict)
    failures: dict[int, Error] = field(default_factory=dict)  # of the latest load
    changing: asyncio.Lock = field(default_factory=asyncio.Lock)


class Models:
    def __init__(self, pool: Pool, repository: Repository | None = None) -> None:
        self._pool, self.repository, room = pool, repository or Repository(), pool.options.model_cache_bytes
        self.versions: dict[str, Versions] = {}
        self._sent: LRUCache[str, Model] = LRUCache(room, lambda model: charged_bytes(model.source.nbytes, room))
        self._loads = itertools.count()
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def named(self) -> dict[str, Model]:
        """The default version of each."""
        return {name: self.find(name) for name, versions in self.versions.items() if versions.serving}

    @property
    def are_warm(self) -> bool:
        return all(model.is_warm for versions in self.versions.values() for model in versions.serving.values())

    async def start(self) -> None:
        """Reads every model, and leaves them warming."""
        for name, files in by_name(self.repository.files()).items():
            versions = self.versions[name] = Versions()
            versions.serving, versions.failures = await self._read_all(files)
        self._in_background(self._warm([m for found in self.versions.values() for m in found.serving.values()]))

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def find(self, name: str, version: str = "") -> Model:
        """Without a version, the highest."""
        versions = self.versions.get(name)
        if versions is None:
            if model := self._sent.get(name):
                return model
            raise self._unknown(name)
        for number in sorted(versions.serving, reverse=True):
            if version in ("", str(number)):
                return versions.serving[number]
        for number, error in versions.failures.items():
            if version in ("", str(number)):
                raise Unavailable(f"model {name!r} did not load: {error}", code="model_unavailable")
        if not versions.serving:
            raise NotFound(f"model {name!r} is not loaded", code="unknown_model")
        known = ", ".join(map(str, sorted(versions.serving)))
        raise NotFound(f"model {name!r} has no version {version[:40]!r}, only {known}", code="unknown_version")

    async def wait_for(self, name: str, version: str = "") -> Model:
        """As `find`, but sits out a load that may bring the model."""
        try:
            return self.find(name, version)
        except Error:
            if name not in self.versions:
                raise
        async with self.versions[name].changing:
            return self.find(name, version)

    async def receive(self, source: ModelSource) -> Model:
        model = self._sent.get(source.id)
        if model is None:
            model = self._sent[source.id] = Model(source, (await self._pool.submit(Job(source))).answer)
        return model

    async def read(self, file: ModelFile) -> Model:
        snapshot = await asyncio.to_thread(take_snapshot, file.path)
        source = ModelSource(f"{file.name}/{file.version}@{next(self._loads)}", snapshot)
        return Model(source, (await self._pool.submit(Job(source))).answer, file.name, file.version)

    async def retire(self, model: Model) -> None:
        """Frees what the workers hold of a model that was `read`."""
        notice = Job(ModelSource(model.source.id, Retired()))
        await asyncio.gather(*(self._pool.submit(notice) for _ in self._pool.devices), return_exceptions=True)

    async def load(self, name: str) -> None:
        """Reads the model's files afresh, and swaps them in once they are warm, even if the caller leaves."""
        await asyncio.shield(self._in_background(self._load(name)))

    async def unload(self, name: str) -> None:
        if name not in self.versions:
            raise self._unknown(name)
        await asyncio.shield(self._in_background(self._unload(self.versions[name])))

    async def _load(self, name: str) -> None:
        found = await asyncio.to_thread(self.repository.files)
        try:
            files = by_name(file for file in found if file.name == name and file.is_well_named).get(name)
        except Invalid as error:
            log.error("%s", error)
            raise Invalid(f"more than one file would be served as {name!r}; the server's log names them") from None
        if not files:
            raise NotFound(f"the server's folders hold no model {name[:200]!r}", code="unknown_model")
        versions = self.versions.setdefault(name, Versions())
        async with versions.changing:
            loaded, failures = await self._read_all(files)
            await self._warm(loaded.values())
            await self._swap(versions, versions.serving | loaded if failures else loaded, failures)
        for version, failure in failures.items():
            raise type(failure)(f"version {version} of {name!r} did not load: {failure}", code=failure.code)

    async def _unload(self, versions: Versions) -> None:
        async with versions.changing:
            await self._swap(versions, {}, {})

    async def _read_all(self, files: Mapping[int, ModelFile]) -> tuple[dict[int, Model], dict[int, Error]]:
        loaded, failures = {}, {}
        for version, file in sorted(files.items()):
            try:
                loaded[version] = await self.read(file)
            except Error as error:
                log.error("Model %s did not load from %s: %s", file.name, file.path, error)
                failures[version] = type(error)(str(error), code=error.code)  # a traceback would pin the snapshot
        return loaded, failures

    async def _warm(self, models: Iterable[Model]) -> None:
        for model in models:
            await warm(self._pool, model)

    async def _swap(self, versions: Versions, serving: dict[int, Model], failures: dict[int, Error]) -> None:
        retired = [model for model in versions.serving.values() if model not in serving.values()]
        versions.serving, versions.failures = serving, failures
        for model in retired:
            await self.retire(model)

    def _in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _unknown(self, name: str) -> NotFound:
        hint = "; it is not cached, so send it again" if name.startswith("sha256:") else suggestion(name, self.versions)
        return NotFound(f"there is no model {name[:200]!r}{hint}", code="unknown_model")
