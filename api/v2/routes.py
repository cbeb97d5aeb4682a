"""The protocol over HTTP."""

from fastapi import APIRouter

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])
