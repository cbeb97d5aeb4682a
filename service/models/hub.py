"""Downloads a model from the Hugging Face Hub into that library's cache."""

import posixpath
import re
from pathlib import Path

from gpu.errors import Invalid, NotFound
from service.graphs.loading import external_locations

HUB_PREFIX = "hf:"
_ADDRESS = re.compile(r"hf:(?://)?([^/@]+/[^/@]+)(?:@([^/]+))?/(.+\.onnx)", re.IGNORECASE)


def download(address: str) -> Path:
    if not (parts := _ADDRESS.fullmatch(address)):
        raise Invalid(f"{address} is not of the form hf:ORG/REPO/FILE.onnx or hf:ORG/REPO@REVISION/FILE.onnx")
    repository, revision, name = parts.groups()
    file = _fetch(repository, revision, name)
    for location in external_locations(file.read_bytes()):
        _fetch(repository, revision, posixpath.normpath(posixpath.join(posixpath.dirname(name), location)))
    return file


def _fetch(repository: str, revision: str | None, name: str) -> Path:
    from huggingface_hub import hf_hub_download  # slow to import, and most starts do without

    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # its own, the system's and those of its HTTP library have no base in common
        cause = " ".join(str(error).split())
        raise NotFound(f"{name} cannot be downloaded from {repository}: {cause}") from error
