"""A kernel that the user wrote in Triton."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any, ClassVar

from xdsl.irdl import irdl_op_definition, prop_def, var_operand_def, var_result_def
from xdsl.utils.exceptions import VerifyException

from toroid.dialects.core.boundary import LibraryCall
from toroid.dialects.core.fields import Indices, Ints, Text
from toroid.dialects.core.op import require, require_types
from toroid.dialects.core.types import TensorType


class ForeignBase(LibraryCall):
    """Run Python of the user's, which is trusted, on the triton target.

    The last statement of `source` defines a function of the operands and then the `sizes`. Each result is a copy of
    an operand that it `writes`, and the function gets that copy.
    """

    HAS_EFFECT: ClassVar = True
    DEFAULTS: ClassVar[Mapping[str, Any]] = {"sizes": (), "binds": ()}
    writes = prop_def(Ints)
    sizes = prop_def(Indices)
    source = prop_def(Text)

    def verify_(self) -> None:
        super().verify_()
        require(set(self.writes.data) <= set(range(len(self.operands))), "it writes an operand that is missing")
        require_types(self.result_types, [self.operands[at].type for at in self.writes.data], "the results")
        try:
            statements = ast.parse(self.source.data).body
        except (SyntaxError, ValueError) as error:
            raise VerifyException(f"can't read the source: {error}") from None
        require(statements and isinstance(statements[-1], ast.FunctionDef), "the source must end with a function")


@irdl_op_definition
class ForeignOp(ForeignBase):
    name = "kernel.foreign"
    inputs = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
