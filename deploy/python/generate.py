"""Writes the package allstop.v1 from the .proto files. setup.py runs this.

protoc supplies only the descriptors and the .pyi files. Its own Python code refuses a protobuf or
grpcio older than itself, and pip builds with the newest protoc whatever the user has installed.
"""

import importlib.metadata
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

HERE = Path(__file__).resolve().parent
PROTOS = HERE.parent.parent / "proto"
SOURCES = HERE / "src"
PACKAGE = SOURCES / "allstop/v1"


def protoc() -> list[str]:
    for tools in importlib.metadata.distributions(name="grpcio-tools"):
        # Older ones, such as Debian 12's, cannot write .pyi files.
        if [int(number) for number in tools.version.split(".")[:2]] >= [1, 49]:
            return [sys.executable, "-m", "grpc_tools.protoc"]
    if not shutil.which("protoc"):
        sys.exit("building the client needs grpcio-tools 1.49, or protoc 3.21 on the PATH")
    return ["protoc"]


def compile_protos() -> list[FileDescriptorProto]:
    names = sorted(str(path.relative_to(PROTOS)) for path in PROTOS.glob("allstop/v1/*.proto"))
    if not names:
        sys.exit(f"there are no .proto files below {PROTOS}; build from a whole checkout")
    with tempfile.TemporaryDirectory() as scratch:
        descriptors = Path(scratch, "descriptors")
        outputs = [f"--pyi_out={SOURCES}", f"--descriptor_set_out={descriptors}"]
        subprocess.run([*protoc(), "-I.", *outputs, *names], cwd=PROTOS, check=True)
        return list(FileDescriptorSet.FromString(descriptors.read_bytes()).file)


def module_of(proto: str) -> str:
    return proto.removesuffix(".proto").replace("/", ".") + "_pb2"


def messages(file: FileDescriptorProto) -> Iterator[str]:
    yield "from google.protobuf import descriptor_pool as _pool"
    yield "from google.protobuf.internal import builder as _builder"
    yield "from allstop._messages import refine as _refine"
    for dependency in file.dependency:
        yield f"import {module_of(dependency)} as _"
    yield f"DESCRIPTOR = _pool.Default().AddSerializedFile({file.SerializeToString()!r})"
    yield "_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())"
    yield "_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, __name__, globals())"
    yield f"_refine([{', '.join(message.name for message in file.message_type)}])"


def widen_times(types: Path) -> None:
    """Lets the constructors in a .pyi file take what allstop._messages converts."""
    text = types.read_text()
    text = text.replace(".Duration, _Mapping", ".Duration, float, _datetime.timedelta, _Mapping")
    text = text.replace(".Timestamp, _Mapping", ".Timestamp, _datetime.datetime, _Mapping")
    types.write_text(f"import datetime as _datetime\n{text}")


def imports(files: list[FileDescriptorProto]) -> Iterator[str]:
    for file in files:
        for name in [m.name for m in file.message_type] + [e.name for e in file.enum_type]:
            yield f"from {module_of(file.name)} import {name} as {name}"


def services(files: list[FileDescriptorProto]) -> Iterator[str]:
    yield "from typing import Any"
    yield "from allstop._methods import Stream, Unary"
    yield from imports(files)
    for file in files:
        for service in file.service:
            yield f"class {service.name}Stub:"
            yield "    def __init__(self, channel: Any) -> None:"
            for method in service.method:
                if method.client_streaming:
                    sys.exit(f"{method.name} takes a stream, which the client cannot send")
                request = method.input_type.removeprefix(f".{file.package}.")
                response = method.output_type.removeprefix(f".{file.package}.")
                kind = "Stream" if method.server_streaming else "Unary"
                yield f"        self.{method.name}: {kind}[{request}, {response}]"
                yield f"        self.{method.name} = channel.unary_{kind.lower()}("
                yield f"            '/{file.package}.{service.name}/{method.name}',"
                yield f"            {request}.SerializeToString,"
                yield f"            {response}.FromString,"
                yield "        )"


def exports(files: list[FileDescriptorProto]) -> Iterator[str]:
    yield from imports(files)
    for file in files:
        for service in file.service:
            yield f"from allstop.v1._services import {service.name}Stub as {service.name}Stub"


def write(name: str, lines: Iterator[str]) -> None:
    (PACKAGE / name).write_text("\n".join(["# Written by generate.py. Do not edit.", *lines, ""]))


def main() -> None:
    shutil.rmtree(PACKAGE, ignore_errors=True)
    files = compile_protos()
    for file in files:
        write(f"{Path(file.name).stem}_pb2.py", messages(file))
        widen_times(PACKAGE / f"{Path(file.name).stem}_pb2.pyi")
    write("_services.py", services(files))
    write("__init__.py", exports(files))


if __name__ == "__main__":
    main()
