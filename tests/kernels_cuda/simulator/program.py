"""From the text of a kernel's PTX to the table of instructions that `instructions.c` interprets.

Whatever is not understood raises, so that no instruction runs with a meaning that it does not have.
"""

import ctypes
import functools
import re
from typing import NamedTuple

import numpy as np

from simulator.native import executor

# These mirror grid.h.
_OPERATIONS = ctypes.c_char_p.in_dll(executor, "operations").value.decode().split()
_SPECIALS = ["_", "always", "%tid.x", "%ntid.x", "%ctaid.x", "%nctaid.x", "%laneid"]
_KINDS = {"b": 0, "u": 0, "s": 1, "f": 2}
_SPACES = {"global": 1, "shared": 2, "local": 3, "param": 4}
_WINDOWS = {"global": 0, "shared": 1 << 60, "local": 2 << 60}
_ROUNDINGS = {"rn": 0, "rz": 1, "rm": 2, "rp": 3}
_SHUFFLES = {"idx": 0, "up": 1, "down": 2, "bfly": 3}
_VOTES = {"ballot": 0, "all": 1, "and": 1, "any": 2, "or": 2, "popc": 3}
_ORDERS = {"lt": 1, "eq": 2, "le": 3, "gt": 4, "ne": 5, "ge": 6}
_COMPARISONS = _ORDERS | {f"{name}u": bits | 8 for name, bits in _ORDERS.items()}
_COMPARISONS |= {"lo": 1, "ls": 3, "hi": 4, "hs": 6, "num": 7, "nan": 8}
_STRONG, _ACQUIRES, _RELEASES, _NONCOHERENT, _FLUSHES, _SATURATES, _TO_WHOLE, _VARIANT = (
    1 << bit for bit in range(8)
)


class _Form(NamedTuple):
    """What an instruction's name says."""

    operation: int
    bits: int
    kind: int
    result_bits: int
    result_kind: int
    mode: int
    space: int
    flags: int


_INSTRUCTION = np.dtype(
    [
        *[("mask", "u8"), ("sign", "u8"), ("offset", "i4"), ("guard", "u4"), ("operands", "u4", 6)],
        *((name, "u1") for name in (*_Form._fields, "skips_on", "count")),
    ],
    align=True,
)

_ORDERING = {
    **dict.fromkeys(["volatile", "relaxed"], _STRONG),
    "acquire": _STRONG | _ACQUIRES,
    "release": _STRONG | _RELEASES,
    **dict.fromkeys(["acq_rel", "sc"], _STRONG | _ACQUIRES | _RELEASES),
    "nc": _NONCOHERENT,
}
_REAL_FLAGS = {"ftz": _FLUSHES, "sat": _SATURATES} | {f"{it}i": _TO_WHOLE for it in _ROUNDINGS}
_FLAGS = _ORDERING | _REAL_FLAGS | dict.fromkeys(["wrap", "shiftamt"], _VARIANT)
_REAL_MODES = _ROUNDINGS | {f"{name}i": mode for name, mode in _ROUNDINGS.items()}
_ATOMICS = ["add", "and", "or", "xor", "min", "max", "exch", "cas"]
_MODES = {
    **dict.fromkeys(["setp", "fsetp"], _COMPARISONS),
    **dict.fromkeys(["bar", "vote"], _VOTES),
    "shfl": _SHUFFLES,
    "atom": {name: _OPERATIONS.index(name) for name in _ATOMICS},
}
# These words change nothing here, or their meaning is taken from the operands.
_HINTS = "v2 v4 uni sync aligned red lo wide clamp approx full gpu sys gl weak ca cg cs cv wb wt"
_RENAMED = {
    r"(?:mul|mad)\.hi": "madhi",
    r"mul(?=\.lo|\.wide)": "mad",
    r"shf\.l\b": "shfleft",
    r"shf\.r\b": "shfright",
    r"bar\.warp": "syncwarp",
    r"barrier": "bar",
    r"membar": "fence.sc",
    r"fence(?=\.gpu|\.sys)": "fence.acq_rel",
    r"(?:atom|red)\b": "atom.relaxed",
    r"cvta\..*": "add.u64",
    r"exit": "ret",
}
_MOVING = ("mov", "selp", "pack", "unpack", "ld", "st")  # floats are only bits to these
_STATEMENT = re.compile(r"(\$?\w+):(?!:)|(?:@(!?)(\S+)\s+)?([a-z.][\w.:]*)\s*([^;]*);")


@functools.cache
def _form(name):
    for pattern, replacement in _RENAMED.items():
        name = re.sub(f"^{pattern}", replacement, name)
    operation, *words = name.split(".")
    types = [it for it in words if re.fullmatch(r"[bus](8|16|32|64)|f32|f64|pred", it)]
    named = [(1, 0) if it == "pred" else (int(it[1:]), _KINDS[it[0]]) for it in types or ["b64"]]
    is_real = operation not in _MOVING and any(it[0] == "f" for it in types)
    if is_real:
        operation = f"f{operation}"
    modes = _MODES.get(operation, _REAL_MODES if is_real else {})
    mode = space = flags = 0
    for word in words:
        is_known = any(word in known for known in (modes, types, _SPACES, _FLAGS, _HINTS.split()))
        if not is_known or (word in _REAL_FLAGS and not is_real):
            raise ValueError(word)
        mode, space = modes.get(word, mode), _SPACES.get(word, space)
        flags |= _FLAGS.get(word, 0)
    return _Form(_OPERATIONS.index(operation), *named[-1], *named[0], mode, space, flags)


def _arranged(name, operands):
    """The name and the operands that the interpreter expects for an instruction."""
    operation, *words = name.split(".")
    if operation == "ld":
        return name, [operands[-1], *operands[:-1]]
    if operation == "atom":
        return name, [operands[1], operands[0], *operands[2:]]
    if operation == "red":
        return name, [operands[0], "_", *operands[1:]]
    if operation == "mul" and words[-1][0] != "f":
        return name, [*operands, "0"]
    if operation == "cvta":
        window = _WINDOWS[words[-2]]
        return name, [*operands, str(-window if "to" in words else window)]
    if operation == "shfl":
        return name, [*f"{operands[0]}|_".split("|")[:2], *operands[1:]]
    if operation == "vote":
        return name, [operands[0], "_", operands[1], "_", "_", operands[2]]
    if operation in ("bar", "barrier"):
        if "warp" in words:
            return name, [*"_____", *operands]
        result, barrier, vote = operands if "red" in words else ("_", *operands, "_")
        return name, [result, barrier, vote]
    return name, operands


def _literal(operand):
    if re.fullmatch(r"0[fF][\da-fA-F]{8}|0[dD][\da-fA-F]{16}", operand):
        return int(operand[2:], 16)
    if re.fullmatch(r"-?\d\w*", operand):
        return int(operand.rstrip("U"), 0) % 2**64
    return 0 if re.fullmatch(r"shared_memory|__local_depot\d+", operand) else None


class _Statement(NamedTuple):
    text: str
    form: _Form
    guard: str
    skips_on: bool
    operands: list[str]
    count: int  # of the elements in its vector
    offset: int | str  # a branch has its label here


def _statement(text, negation, guard, name, given):
    offset, count = 0, 1
    if vector := re.search(r"\{(.*)\}", given):
        count = vector[1].count(",") + 1
    if address := re.search(r"\[([^+\]]+)\+?(.*)\]", given):
        offset, given = int(address[2] or "0", 0), given.replace(address[0], address[1])
    operands = re.findall(r"[^\s,{}]+", given)
    if name.startswith("bra"):
        offset = operands.pop()
    elif name.startswith("mov") and vector:
        is_split = given.startswith("{")
        name = name.replace("mov", "unpack" if is_split else "pack")
        operands = [operands[-1], *operands[:-1]] if is_split else operands
    try:
        name, operands = _arranged(name, operands)
        form = _form(name)
    except (ValueError, KeyError):
        raise NotImplementedError(f"the simulator lacks `{text}`") from None
    return _Statement(text, form, guard or "always", bool(negation), operands, count, offset)


class Program:
    """A kernel. Its registers are the special ones, the parameters, the constants and the rest."""

    def __init__(self, ptx):
        ptx = re.sub(r"//.*|(?m:^\s*\.(loc|file)\s.*)", "", ptx)
        head, body = re.search(r"(?s)\.entry\s+\w+\((.*?)\).*?\{(.*)\}", ptx).groups()
        statements, labels, declared = [], {}, set()
        for match in _STATEMENT.finditer(body):
            label, negation, guard, name, given = match.groups()
            if label:
                labels[label] = len(statements)
            elif name == ".reg":
                declared.update(re.findall(r"(?<![.\w])%?[A-Za-z_]\w*", given))
            elif not name.startswith("."):
                text = " ".join(match[0].split())
                statements.append(_statement(text, negation, guard, name, given))

        parameters = re.findall(r"\w+_param_\d+", head)
        used = dict.fromkeys(name for it in statements for name in (it.guard, *it.operands))
        constants = {name: value for name in used if (value := _literal(name)) is not None}
        given = dict.fromkeys([*_SPECIALS, *parameters, *constants])
        for name in used.keys() - given:
            if name not in declared and name.rstrip("0123456789") not in declared:
                raise NotImplementedError(f"the simulator lacks the operand `{name}`")
        registers = {name: number for number, name in enumerate(given | used)}

        self.code = np.array([_encoded(it, registers, labels) for it in statements], _INSTRUCTION)
        self.listing = [it.text for it in statements]
        self.constants = np.array(list(constants.values()), np.uint64)
        self.parameter_count, self.register_count = len(parameters), len(registers)
        self.local_bytes = sum(map(int, re.findall(r"__local_depot\d+\[(\d+)\]", body)))


def _encoded(statement, registers, labels):
    form, operands = statement.form, [registers[name] for name in statement.operands]
    sign = 1 << (form.bits - 1) if form.kind == _KINDS["s"] else 0
    offset, guard = labels.get(statement.offset, statement.offset), registers[statement.guard]
    operands += [0] * (6 - len(operands))
    mask = 2**form.bits - 1
    return mask, sign, offset, guard, operands, *form, statement.skips_on, statement.count
