"""lit's configuration. lit itself defines `config`."""

import os
from pathlib import Path

import lit.formats

build = Path(config.convopt_build_dir)

config.name = "convopt"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(Path(__file__).parent)
config.test_exec_root = str(build / "test/lit")
config.substitutions.append(("%examples", str(Path(__file__).parents[2] / "examples")))
config.substitutions.append(("%kernel", str(Path(__file__).parent / "Inputs/kernel.mlir")))
config.substitutions.append(("%plugin", str(build / "lib/ConvOptPlugin.so")))

tools = [str(build / "bin"), config.llvm_tools_dir, os.environ["PATH"]]
config.environment["PATH"] = os.pathsep.join(tools)
# A test must not depend on what its user has tuned, nor on the GPU in the machine.
config.environment["CONVOPT_CACHE"] = str(build / "test/lit/absent.sqlite")
config.environment["CUDA_VISIBLE_DEVICES"] = ""
