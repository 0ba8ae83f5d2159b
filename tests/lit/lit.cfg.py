# ruff: noqa: F821 (lit provides `config`)
import os
import sysconfig
import tempfile

import lit.formats

config.name = "toroid"
config.suffixes = [".mlir"]
config.excludes = ["Inputs"]
config.test_format = lit.formats.ShTest()
config.test_exec_root = lit_config.params.get("output") or tempfile.mkdtemp(prefix="toroid-lit-")
config.environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
config.environment["TOROID_CACHE_DIR"] = os.path.join(config.test_exec_root, "cache")
config.environment["TMPDIR"] = config.test_exec_root
config.substitutions.append(("FileCheck", "filecheck"))
