"""Answer the Go tests' questions about Core ML with Apple's coremltools.

schema           write the descriptors of the model format, as a FileDescriptorSet
load PACKAGE...  load each package, inferring its types again, and print them as JSON
"""

# Neither coremltools nor protobuf ships type annotations.
# mypy: disable-error-code="import-untyped"

import json
import sys
from pathlib import Path
from typing import Any

from coremltools.converters.mil.frontend.milproto.load import load
from coremltools.converters.mil.mil import types
from coremltools.models import MLModel
from coremltools.proto import Model_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorSet


def schema() -> bytes:
    files = FileDescriptorSet()
    pending, seen = [Model_pb2.DESCRIPTOR], set()
    while pending:
        file = pending.pop()
        if file.name not in seen:
            seen.add(file.name)
            file.CopyToProto(files.file.add())
            pending.extend(file.dependencies)
    return bytes(files.SerializeToString())


def describe(var: Any) -> dict[str, Any]:
    return {
        "dtype": types.builtin_to_string(var.dtype),
        "shape": [int(size) for size in var.shape],
    }


def inferred_types(package: Path) -> dict[str, Any]:
    model = MLModel(str(package), skip_model_load=True)
    spec = model.get_spec()
    program = load(spec, spec.specificationVersion, model.weights_dir)
    return {
        var.name: describe(var)
        for function in program.functions.values()
        for op in function.operations
        for var in op.outputs
    }


def main() -> None:
    match sys.argv[1:]:
        case ["schema"]:
            sys.stdout.buffer.write(schema())
        case ["load", *packages]:
            json.dump([inferred_types(Path(p)) for p in packages], sys.stdout)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
