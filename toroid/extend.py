"""What a pass, a template, a lowering or a backend is written with. These names are public."""

from xdsl.passes import ModulePass

from toroid.backend import Backend
from toroid.dialects import elem, graph, host, kernel, loop
from toroid.dialects.dtypes import DType
from toroid.dialects.elem import constant_of
from toroid.dialects.entry import Entry
from toroid.dialects.graph_builder import GraphBuilder, Unsupported
from toroid.dialects.index import Expr
from toroid.dialects.op import Op
from toroid.dialects.types import TensorType, layout_of
from toroid.extensions import lowering
from toroid.passes.analyses import counts, dependences, liveness, ranges, reads, writes
from toroid.passes.context import remark
from toroid.passes.kernel.template import Template
from toroid.passes.rewriting import replace, replace_results

__all__ = [
    "Backend",
    "DType",
    "Entry",
    "Expr",
    "GraphBuilder",
    "ModulePass",
    "Op",
    "Template",
    "TensorType",
    "Unsupported",
    "constant_of",
    "counts",
    "dependences",
    "elem",
    "graph",
    "host",
    "kernel",
    "layout_of",
    "liveness",
    "loop",
    "lowering",
    "ranges",
    "reads",
    "remark",
    "replace",
    "replace_results",
    "writes",
]
