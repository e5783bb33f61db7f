"""PEtab's formulas, from the parse trees of the petab library's grammar.

The library would go on to SymPy, which takes long and simplifies what it is given.
"""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import libsbml

from metamodel.errors import InputError, unknown
from metamodel.formulas import Formula, Name, Number
from metamodel.formulas.algebra import leaves
from metamodel.formulas.parser import MAX_DEPTH, MAX_LENGTH
from metamodel.sbml.mathml import UNARY, ZERO, call, truth

_RATIOS = ("sin", "cos", "tan", "sec", "csc", "cot")
_CIRCULAR = [f"{arc}{name}{h}" for arc in ("", "arc") for name in _RATIOS for h in ("", "h")]
_FUNCTIONS: dict[str, dict[int, Callable[..., Formula]]] = {
    **{name: {1: UNARY[getattr(libsbml, f"AST_FUNCTION_{name.upper()}")]} for name in (*_CIRCULAR, "ln")},
    **{name: {1: partial(call, name)} for name in ("abs", "exp", "sqrt", "log2", "log10")},
    **{name: {2: partial(call, name)} for name in ("min", "max")},
    "log": {1: lambda x: call("log", x), 2: lambda x, base: call("log", x) / call("log", base)},
    "pow": {2: lambda x, y: x**y},
    "sign": {1: lambda x: call(">", x, ZERO) - call("<", x, ZERO)},
}
"""By name, then by the number of arguments."""


def read_formula(text: str) -> Formula:
    """Its names are PEtab's ids. Nothing is executed."""
    from antlr4 import CommonTokenStream, InputStream
    from petab.v1.math.sympify import MathErrorListener, PetabMathExprLexer, PetabMathExprParser

    if not text:
        raise InputError("this is empty. Give a formula or a number.")
    if len(text) > MAX_LENGTH:
        raise InputError(f"the formula is longer than {MAX_LENGTH:,} characters. Move parts to rules of the model.")
    lexer = PetabMathExprLexer(InputStream(text.replace("**", "^ ")))
    parser = PetabMathExprParser(CommonTokenStream(lexer))
    for reader in (lexer, parser):
        reader.removeErrorListeners()
        reader.addErrorListener(MathErrorListener())
    try:
        tree = parser.petabExpression()
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        cause = str(error).partition(" expecting")[0]
        raise InputError(f"cannot read the formula {text!r:.100}. {cause:.100}. Correct it.") from None
    return _convert(tree.getChild(0), 0)


def _too_deep() -> InputError:
    return InputError("the formula is nested too deep. Move parts of it to rules of the model.")


def _convert(node: Any, depth: int) -> Formula:
    if depth > MAX_DEPTH:
        raise _too_deep()
    terms = []
    while type(node).__name__ == "AddExprContext":  # a loop, since a sum may have any number of terms
        node, sign, right = node.children
        term = _convert(right, depth + 1)
        terms.append(term if sign.getText() == "+" else -term)
    if terms:
        return call("+", _convert(node, depth + 1), *reversed(terms))

    parts = node.children
    match type(node).__name__.removesuffix("Context"), len(parts):
        case "Number", _:
            return Number(float(node.getText()))
        case "BooleanLiteral", _:
            return Number(float(node.TRUE() is not None))
        case "Var", _:
            return Name(node.getText())
        case "FunctionCall", _:
            return _apply(parts[0].getText(), [_convert(part, depth + 1) for part in parts[2].children[::2]])
        case "ParenExpr", _:
            return _convert(parts[1], depth + 1)
        case _, 1:
            return _convert(parts[0], depth)
        case _, 2:
            x = _convert(parts[1], depth + 1)
            return {"+": x, "-": -x, "!": call("==", x, ZERO)}[parts[0].getText()]
    left, sign, right = _convert(parts[0], depth + 1), parts[1].getText(), _convert(parts[2], depth + 1)
    if sign in ("&&", "||"):
        return call("*" if sign == "&&" else "max", truth(left), truth(right))
    return call(sign, left, right)


def _apply(name: str, arguments: list[Formula]) -> Formula:
    if name == "piecewise":
        if len(arguments) % 2 == 0:
            raise InputError("piecewise has no value for when no condition holds. Add one at its end.")
        if len(arguments) > 2 * MAX_DEPTH:
            raise _too_deep()
        result = arguments.pop()
        while arguments:
            result = call("where", arguments.pop(), arguments.pop(), result)
        return result
    if name not in _FUNCTIONS:
        raise unknown("function", name, [*_FUNCTIONS, "piecewise"])
    if len(arguments) not in (forms := _FUNCTIONS[name]):
        raise InputError(f"{name} has {len(arguments)} argument(s). Give it {' or '.join(map(str, forms))}.")
    result = forms[len(arguments)](*arguments)
    # Some functions are written out with several copies of their argument.
    if any(islice(leaves(result), MAX_LENGTH, None)):
        raise _too_deep()
    return result
