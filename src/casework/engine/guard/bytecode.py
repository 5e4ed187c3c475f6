"""Finds, without running a function, the objects that it names and which of them it calls.

It reads bytecode, since a function's source may be missing or may have changed since its import.
Only the stack's depth and the values that come from names are followed.
"""

import dis
import inspect
import sys
from collections.abc import Iterator, Mapping
from importlib.util import resolve_name
from types import ClassMethodDescriptorType, CodeType, MethodDescriptorType, ModuleType
from typing import Any, NamedTuple

#: Stands for a module that the function imports itself, and that is not loaded yet.
NOT_IMPORTED = object()

_NULL = object()
_CALLS = {"CALL": 2, "CALL_KW": 3}  # with the slots that each takes beside its arguments
_NO_WAY_ON = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD")
_KEEP_TOP = (
    "POP_",
    "STORE_",
    "JUMP_",
    "NOP",
    "RESUME",
    "KW_NAMES",
    "EXTENDED_ARG",
    "NOT_TAKEN",
)


class Use(NamedTuple):
    value: Any
    line: int
    #: The attribute that it was found as, if it was. Its value may then be unknown, and `None`.
    attribute: str | None = None
    is_called: bool = False
    arguments: int | None = None
    #: Whether some way through the function leaves the call out.
    is_conditional: bool = False
    is_discarded: bool = False


def uses(code: CodeType, names: Mapping[str, Any], given: Mapping[str, Any]) -> Iterator[Use]:
    """`names` are the globals, and `given` the known values of parameters and free variables."""
    return _Reader(code, names, dict(given)).read()


class _Reader:
    def __init__(self, code: CodeType, names: Mapping[str, Any], local: dict[str, Any]) -> None:
        self._code, self._globals, self._locals = code, names, local
        self._stack: list[Any] = []
        self._at_targets: dict[int, list[Any]] = {}
        self._conditional_until = 0

    def read(self) -> Iterator[Use]:
        steps = [each for each in dis.get_instructions(self._code) if each.opname != "PRECALL"]
        line, has_left = self._code.co_firstlineno, False
        for index, step in enumerate(steps):
            line = (step.positions and step.positions.lineno) or line
            if has_left:
                self._stack = self._at_targets.get(step.offset, [])
            elif step.offset in self._at_targets:  # two ways meet, and may bring different values
                other = self._at_targets[step.offset]
                if self._stack and other and self._stack[-1] is not other[-1]:
                    self._stack[-1] = None
            has_left = step.opname in _NO_WAY_ON or step.opname.startswith("JUMP_BACKWARD")
            if step.opname in _CALLS or step.opname == "CALL_FUNCTION_EX":
                use = self._call(step, line)
                yield use._replace(is_discarded=steps[index + 1].opname == "POP_TOP")
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
                yield Use(self._attribute(step), line, step.argval)
            elif (loaded := self._load(step)) is not None:
                yield from (Use(each, line) for each in loaded if each is not None)
                self._stack += [_NULL] * (_effect(step) - len(loaded)) + loaded
            else:
                self._other(step)

    def _pop(self, count: int) -> list[Any]:
        taken = self._stack[-count:] if count else []
        del self._stack[len(self._stack) - len(taken) :]
        return [None] * (count - len(taken)) + taken

    def _call(self, step: dis.Instruction, line: int) -> Use:
        arguments = step.arg if step.opname in _CALLS else None
        slots = self._pop(
            1 - _effect(step) if arguments is None else arguments + _CALLS[step.opname]
        )
        self._stack.append(None)
        callee = slots[1] if slots[0] is _NULL else slots[0]
        return Use(callee, line, None, True, arguments, step.offset < self._conditional_until)

    def _attribute(self, step: dis.Instruction) -> Any:
        [owner] = self._pop(1)
        value = attribute(owner, step.argval)
        if step.opname == "IMPORT_FROM" and value is None and type(owner) is ModuleType:
            value = sys.modules.get(f"{owner.__name__}.{step.argval}", NOT_IMPORTED)
        below = [owner] if step.opname == "IMPORT_FROM" else [_NULL] * _effect(step)
        self._stack += [*below, value]
        return value

    def _load(self, step: dis.Instruction) -> list[Any] | None:
        name = step.argval
        if step.opname == "LOAD_GLOBAL":
            return [self._globals.get(name)]
        if step.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
            return [self._locals.get(each) for each in (name if type(name) is tuple else [name])]
        if step.opname == "PUSH_NULL":
            return []
        if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
            return [name]
        if step.opname != "IMPORT_NAME":
            return None
        level, members = self._pop(2)
        if level and self._globals.get("__package__"):
            name = resolve_name("." * level + name, self._globals["__package__"])
        if name not in sys.modules:
            return [NOT_IMPORTED]
        return [sys.modules.get(name if members else name.partition(".")[0])]

    def _other(self, step: dis.Instruction) -> None:
        name = step.opname
        if name in ("STORE_FAST", "STORE_DEREF"):
            [value] = self._pop(1)
            is_only_value = self._locals.get(step.argval, value) is value
            self._locals[step.argval] = value if is_only_value else None
            return
        if step.opcode in dis.hasjrel and step.argval > step.offset:
            self._at_targets[step.argval] = _resized(self._stack, _effect(step, jump=True))
            if "JUMP" in name or name == "FOR_ITER":
                self._conditional_until = max(self._conditional_until, step.argval)
        elif name in ("RETURN_VALUE", "RETURN_CONST") or (
            name == "YIELD_VALUE" and self._code.co_flags & inspect.CO_GENERATOR
        ):
            self._conditional_until = len(self._code.co_code)
        effect = _effect(step)
        self._stack = _resized(self._stack, effect)
        if self._stack and effect <= 0 and not name.startswith(_KEEP_TOP):
            self._stack[-1] = None


def _effect(step: dis.Instruction, *, jump: bool = False) -> int:
    return dis.stack_effect(step.opcode, step.arg, jump=jump)


def _resized(stack: list[Any], effect: int) -> list[Any]:
    return stack[: max(len(stack) + effect, 0)] + [None] * effect


def attribute(owner: Any, name: str) -> Any:
    """As far as it can be told without running a property or waking a lazy object."""
    if owner is None or owner is _NULL or owner is NOT_IMPORTED:
        return None
    found = inspect.getattr_static(owner, name, None)
    is_class = issubclass(type(owner), type)
    if type(found) in (classmethod, staticmethod, ClassMethodDescriptorType):
        return found.__get__(None, owner if is_class else type(owner))
    is_method = inspect.isfunction(found) or type(found) is MethodDescriptorType
    if is_method and not is_class and inspect.getattr_static(type(owner), name, None) is found:
        return found.__get__(owner)
    return found
