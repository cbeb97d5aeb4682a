"""What one would write instead of shaderserve: FastAPI around ONNX Runtime's WebGPU provider.

Usage: python -m benchmarks.alternative MODEL
"""

import base64
import socket
import sys
from pathlib import Path

import numpy as np
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from benchmarks.runners import peer

app, run = FastAPI(), peer(Path(sys.argv[1]))


@app.post("/{path:path}")
async def infer(request: Request) -> JSONResponse:
    feeds = {
        name: np.frombuffer(base64.b64decode(tensor["data"]["bytes"]), tensor["dtype"]).reshape(tensor["shape"])
        for name, tensor in (await request.json())["inputs"].items()
    }
    return JSONResponse([{"shape": y.shape, "bytes": base64.b64encode(y).decode()} for y in run(feeds)])


listener = socket.create_server(("127.0.0.1", 0))
print(f"Listening on http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
