"""What the writers ask of a source's syntax tree. Each answer is plain data, for the disk cache."""

from __future__ import annotations

from clang.cindex import CursorKind, TypeKind

from ...._base.subscripts import Guard
from .. import lexer, tree
from ..clang import Cursor, Unit
from ..macros import Macros
from ..types import ARRAYS, address_space
from . import accesses, conversions

_PARAMS = '#line 1 "<params>"\n'
_PLACES = ("get_global_", "get_local_", "get_group_", "get_num_", "get_enqueued_", "get_work_dim", "barrier")
_IDS = ("get_global_id", "get_group_id", "get_local_id")


def parameters(unit: Unit, name: str) -> tuple[list[str], str, list[str], str]:
    """Read the parameters of a function.

    Return their names, their text with `__global` before each bare pointer, the names of the user's macros,
    and libclang's errors if any of them is in the parameters.
    """
    text, errors = unit.text, [each for each in unit.messages() if each.is_error]
    if any(each.place.startswith("<params>") for each in errors):
        return [], "", [], "\n".join(map(str, errors))
    start = text.rfind(_PARAMS)
    end = text.rfind(")", 0, text.find('"<generated>"', start))
    function = _functions(unit).get(name)
    declared = [] if function is None else list(function.get_arguments())
    bare = {unit.extent(each)[0] for each in declared if _lacks_address_space(each)}
    edits = [lexer.Edit(at - start, at - start, "__global ") for at in sorted(bare)]
    macros = sorted(Macros(lexer.mask(text)).bodies)
    return [each.spelling for each in declared], lexer.edit(text[start:end], edits), macros, ""


def elementwise(unit: Unit, name: str, count: int) -> tuple[object, ...]:
    """The subscripts of an elementwise kernel's body, and then the plain fields of its `IndexUse`."""
    body, unread = _functions(unit)[name], _first_error(unit)
    calls = [call for call in _reached_calls(body) if _is_about_work_items(call.spelling)]
    # A call that is part of an error may be missing from the tree.
    named = unread and any(_is_about_work_items(each.text) for each in _users_tokens(unit))
    sees_axes = any(
        call.spelling.endswith("_linear_id")
        or (call.spelling in _IDS and tree.integer(next(call.get_arguments())) != 0)
        for call in calls
    )
    sees_grid = bool(calls or named)
    uses_index = sees_grid or any(
        node.kind == CursorKind.DECL_REF_EXPR and node.spelling == "i" for node in tree.walk(body)
    )
    return accesses.subscripts(body, count, Guard()), not uses_index, unread, sees_grid, sees_axes


def fold(unit: Unit, names: dict[str, str], count: int, is_complex: bool) -> tuple[object, ...]:
    """The subscripts of each part of a reduction or a scan, libclang's first error, and the first mistake.

    `names` has the function of each part.
    """
    functions = _functions(unit)
    parts = {part: functions[name] for part, name in names.items()}
    subscripts = {
        part: accesses.subscripts(function, count, Guard(first=int(part == "segment")))
        for part, function in parts.items()
    }
    mistakes = [conversions.mistake(parts[part]) for part in ("neutral", "map")]
    mistakes += [conversions.complex_mistake(function) for function in parts.values() if is_complex]
    return subscripts, _first_error(unit), next(filter(None, mistakes), None)


def kinds(unit: Unit, names: list[str]) -> list[str]:
    """Each function has one expression. Give its struct's name, or "real" for a scalar, or else ""."""
    functions, found = _functions(unit), []
    for name in names:
        body = tree.body(functions[name]) if name in functions else None
        casts = [] if body is None else list(body.get_children())
        type_ = list(casts[0].get_children())[-1].type.get_canonical() if casts else None
        if type_ is not None and type_.kind == TypeKind.RECORD:
            found.append(type_.get_declaration().type.spelling)
        else:
            found.append("real" if type_ is not None and conversions.is_scalar(type_) else "")
    return found


def _functions(unit: Unit) -> dict[str, Cursor]:
    return {function.spelling: function for function in tree.functions(unit)}


def _first_error(unit: Unit) -> str:
    """Those of a preamble are left out: it may have functions that are never called."""
    errors = (str(each) for each in unit.messages() if each.is_error and each.place.startswith("<"))
    return next((error for error in errors if not error.startswith("<preamble>")), "")


def _lacks_address_space(parameter: Cursor) -> bool:
    type_ = parameter.type.get_canonical()
    if type_.kind == TypeKind.POINTER:
        return address_space(type_.get_pointee()) == "private"
    return type_.kind in ARRAYS and address_space(type_) == "private"


def _reached_calls(function: Cursor) -> list[Cursor]:
    """The calls of built-in functions that a function makes, itself or through others."""
    pending, seen, found = [function], {function.get_usr()}, []
    while pending:
        for call in (node for node in tree.walk(pending.pop()) if node.kind == CursorKind.CALL_EXPR):
            definition = call.referenced and call.referenced.get_definition()
            if definition is None:
                found.append(call)
            elif definition.get_usr() not in seen:
                seen.add(definition.get_usr())
                pending.append(definition)
    return found


def _is_about_work_items(function: str) -> bool:
    return function.startswith(_PLACES) or "work_group_" in function or "sub_group_" in function


def _users_tokens(unit: Unit) -> list[lexer.Token]:
    return list(lexer.tokens(unit.text, unit.text.rfind('#line 1 "<defines>"')))
