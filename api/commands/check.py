"""`shaderserve check`: says whether models load, and lists all that is unsupported in those that do not."""

from collections.abc import Sequence

from api.settings import Settings
from gpu.errors import Error, NotFound
from service.models import Models, Repository
from service.models.finding import root_of
from service.pool.pool import Pool


async def check(settings: Settings, arguments: Sequence[str]) -> bool:
    files = Repository(tuple(map(root_of, arguments))).files()
    if not files:
        raise NotFound("there is no .onnx file to check")
    passed = True
    async with Pool(settings.pool) as pool:
        models = Models(pool)
        for file in files:
            try:
                await models.retire(await models.read(file))
                print(f"{file.path}: supported")
            except Error as error:
                print(f"{file.path}: {error}")
                passed = False
    return passed
