"""The public functions of one operand that take no options. The table describes each."""

from msparse._dense.pointwise import table as _table
from msparse._dense.pointwise.evaluation import function_of as _function_of

abs = _function_of(_table.ABS)
ceil = _function_of(_table.CEIL)
cos = _function_of(_table.COS)
exp = _function_of(_table.EXP)
floor = _function_of(_table.FLOOR)
log = _function_of(_table.LOG)
log10 = _function_of(_table.LOG10)
log1p = _function_of(_table.LOG1P)
log2 = _function_of(_table.LOG2)
logsigmoid = _function_of(_table.LOGSIGMOID)
neg = _function_of(_table.NEG)
relu = _function_of(_table.RELU)
sigmoid = _function_of(_table.SIGMOID)
sin = _function_of(_table.SIN)
sqrt = _function_of(_table.SQRT)
square = _function_of(_table.SQUARE)
tan = _function_of(_table.TAN)
tanh = _function_of(_table.TANH)
