"""`shaderserve check`: says whether models load, and lists all that is unsupported in those that do not."""

from collections.abc import Sequence

from api.settings import Settings
from gpu.errors import Error, NotFound
from service.models import Models, find_model_files
from service.pool.pool import Pool


async def check(settings: Settings, arguments: Sequence[str]) -> bool:
    files = [entry for argument in arguments for entry in find_model_files([argument]).items()]
    if not files:
        raise NotFound("there is no .onnx file to check")
    passed = True
    async with Pool(settings.pool) as pool:
        for name, path in files:
            try:
                await Models(pool).load_files({name: path})
                print(f"{path}: supported")
            except Error as error:
                print(error)
                passed = False
    return passed
