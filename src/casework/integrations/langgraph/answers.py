"""Whether the code that called `interrupt` would take `False` for a no.

LangGraph leaves an answer's meaning to the graph, so no value means no to them all: `False` passes
`!= "reject"`, and an object of our own would pass `is not False`. So the caller's source is read,
and whatever is not plainly a question of yes or no gets an exception in place of an answer.
"""

import ast
import inspect
import linecache
from collections.abc import Callable, Collection, Iterator
from types import FrameType
from typing import Any, Literal

from casework.errors import Denied

#: A denial is none of these, whatever the graph's word for it is.
_YES = {"accept", "accepted", "approve", "approved", "confirm", "confirmed", "ok", "y", "yes"}
_LOGS = {"print", "debug", "info", "warning", "error", "log"}

_Use = Literal["as a bool", "as a condition", "as something else"]


class Answers(list[Any]):
    """Stands in for the list from which `interrupt` takes a task's answers."""

    def __init__(
        self, given: list[Any], denial: Callable[[int], Denied | None], flags: Collection[str]
    ) -> None:
        super().__init__(given)
        self._denial, self._flags = denial, flags

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int) and (denial := self._denial(index)):
            here = inspect.currentframe()
            if not (here and here.f_back and _takes_false(here.f_back, self._flags)):
                raise denial
        return super().__getitem__(index)


def is_a_reply(answer: Any) -> bool:
    """Text that answers a question, and approves nothing."""
    return isinstance(answer, str) and answer.casefold() not in _YES


def _takes_false(interrupt: FrameType, flags: Collection[str]) -> bool:
    """`flags` are the state's fields that are declared as `bool`."""
    if (schema := interrupt.f_locals.get("response_schema")) or not (caller := interrupt.f_back):
        return schema in (bool, {"type": "boolean"})
    lines = linecache.getlines(caller.f_code.co_filename, caller.f_globals)
    try:
        tree = ast.parse("".join(lines))
    except SyntaxError:  # the file has changed since it was loaded
        return False
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    place = inspect.getframeinfo(caller, 0).positions
    calls = (each for each in parents if isinstance(each, ast.Call))
    here = (x for x in calls if (x.lineno, x.end_lineno, x.col_offset, x.end_col_offset) == place)
    uses = {use for call in here for use in _uses(call, parents, flags, set())}
    return "as a bool" in uses or uses == {"as a condition"}


def _uses(
    value: ast.AST, parents: dict[ast.AST, ast.AST], flags: Collection[str], followed: set[str]
) -> Iterator[_Use]:
    """To log the value is no use of it. Once it is passed on, anything may be made of it."""
    match user := parents[value]:
        case ast.If(test=test) | ast.IfExp(test=test) | ast.While(test=test) if test is value:
            yield "as a condition"
        case ast.UnaryOp(op=ast.Not()) | ast.Call(func=ast.Name(id="bool")):
            yield "as a condition"
        case ast.BoolOp(op=op, values=[*_, last]) if isinstance(op, ast.And) or last is value:
            yield from _uses(user, parents, flags, followed)
        case ast.Compare(left=left, comparators=[right]):
            other = right if left is value else left
            yield _compared(getattr(other, "elts", [other]))
        case ast.Match(cases=cases):
            patterns = (each for case in cases for each in ast.walk(case.pattern))
            joints = ast.MatchValue, ast.MatchOr, ast.MatchAs
            yield _compared([x for x in patterns if type(x) not in joints or vars(x).get("name")])
        case ast.Dict(keys=keys, values=values) if any(
            each is value and getattr(key, "value", None) in flags
            for key, each in zip(keys, values, strict=True)
        ):
            yield "as a bool"
        case (
            ast.keyword(arg=field)
            | ast.Assign(
                targets=[ast.Subscript(slice=ast.Constant(value=field)) | ast.Attribute(attr=field)]
            )
        ) if field in flags:
            yield "as a bool"
        case (
            ast.Assign(targets=[ast.Name(id=name)])
            | ast.AnnAssign(target=ast.Name(id=name))
            | ast.NamedExpr(target=ast.Name(id=name))
        ) if name not in followed:
            for each, is_ours in _reads(name, user, parents):
                uses = _uses(each, parents, flags, followed | {name})
                yield from (use for use in uses if is_ours or use == "as something else")
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in _LOGS:
            pass
        case ast.FormattedValue() if not any(_uses(parents[user], parents, flags, followed)):
            pass
        case _:
            yield "as something else"


def _reads(
    name: str, assignment: ast.AST, parents: dict[ast.AST, ast.AST]
) -> Iterator[tuple[ast.AST, bool]]:
    """Each with whether it reads that assignment's value, and not another answer's of that name."""
    scope = assignment
    while not isinstance(scope, ast.FunctionDef | ast.AsyncFunctionDef | ast.Module):
        scope = parents[scope]
    if isinstance(assignment, ast.NamedExpr):
        yield assignment, True
    named = [each for each in ast.walk(scope) if isinstance(each, ast.Name) and each.id == name]
    is_ours = was_read = False
    for each in sorted(named, key=lambda each: (each.lineno, each.col_offset)):
        if isinstance(each.ctx, ast.Load):
            was_read = True
            yield each, is_ours
        else:  # with no read between two assignments, they are branches
            is_ours = parents[each] is assignment or (is_ours and not was_read)
            was_read = isinstance(parents[each], ast.NamedExpr)


def _compared(others: list[Any]) -> _Use:
    values = [x.value if isinstance(x, ast.Constant | ast.MatchSingleton) else x for x in others]
    if any(each is False for each in values):
        return "as a bool"
    is_yes = values and all(x is True or (isinstance(x, str) and not is_a_reply(x)) for x in values)
    return "as a condition" if is_yes else "as something else"
