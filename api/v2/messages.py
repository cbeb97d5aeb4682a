"""Makes message classes from inference.proto, with no generated code.

They live in a descriptor pool of their own, so tritonclient's `inference` package can share a process with them.
"""

import re
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

SERVICE = "inference.GRPCInferenceService"

_Field = descriptor_pb2.FieldDescriptorProto
_SOURCE = re.sub(r"//.*", "", files("api.v2").joinpath("inference.proto").read_text())


@dataclass(frozen=True)
class Method:
    request: Any
    reply: Any
    streams: bool


def _described() -> descriptor_pb2.FileDescriptorProto:
    file = descriptor_pb2.FileDescriptorProto(name="inference.proto", package="inference", syntax="proto3")
    for name, body in re.findall(r"enum (\w+) \{(.*?)\}", _SOURCE, re.DOTALL):
        values = file.enum_type.add(name=name).value
        for label, number in re.findall(r"(\w+) = (\d+);", body):
            values.add(name=label, number=int(number))
    for name, body in re.findall(r"message (\w+) \{(.*?)\}", _SOURCE, re.DOTALL):
        fields = file.message_type.add(name=name).field
        for repeated, kind, label, number in re.findall(r"(repeated )?(\w+) (\w+) = (\d+);", body):
            field = fields.add(name=label, number=int(number))
            field.label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
            if kind.islower():
                field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
            else:
                field.type_name = f".inference.{kind}"
    return file


_CLASSES = message_factory.GetMessages([_described()], descriptor_pool.DescriptorPool())
METHODS = {
    name: Method(_CLASSES[f"inference.{request}"], _CLASSES[f"inference.{reply}"], bool(stream))
    for name, stream, request, reply in re.findall(
        r"rpc (\w+)\((stream )?(\w+)\) returns \((?:stream )?(\w+)\)", _SOURCE
    )
}
