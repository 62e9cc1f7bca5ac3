"""Exact division of integers and decimals.

A formula is an expression of `+`, `-`, `*` and `/` that divides. It is computed as one fraction and divided last, so
that `100.03 / 12 * 6` is 50.015, and not six times a rounded quotient.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from etl_defs.sql.tree import Tree, arguments_of, fill, function_of, overwrite, render
from etl_defs.sql.types import MAX_DIGITS, NULL_TYPE, SqlType

QUOTIENT_PLACES = 15
_MOST_DIVISORS = 8
"""The product of more would seldom fit a decimal."""


class Size(NamedTuple):
    precision: int
    scale: int


def size_of(type_: SqlType) -> Size | None:
    """None unless it is an exact number."""
    return Size(type_.precision or 1, type_.scale) if type_.is_exact or type_ == NULL_TYPE else None


def formula_parts(node: Tree) -> tuple[list[Tree], list[Tree]]:
    """The operators of a formula and its operands. Anything else has no operators, and is its own operand."""
    if function_of(node) not in ("+", "-", "*", "/"):
        return [], [node]
    parts = [formula_parts(argument) for argument in arguments_of(node)]
    inner = [operator for operators, _ in parts for operator in operators]
    if not inner and function_of(node) != "/":
        return [], [node]
    return [node, *inner], [operand for _, operands in parts for operand in operands]


def divide_exactly(formula: Tree, sizes: Mapping[int, Size | None]) -> bool:
    """Rewrites those parts of a formula that have only exact operands, and says whether there were any.

    Args:
        formula: It is changed in place.
        sizes: The size of each operand, by its `id`.
    """
    if id(formula) in sizes:
        return False
    operands = _operands(formula, sizes)
    known = [_Number(operand, size) for operand in operands if (size := sizes[id(operand)])]
    if len(known) < len(operands):
        changed = [divide_exactly(argument, sizes) for argument in arguments_of(formula)]
        return any(changed)
    if len(known) == 2 and function_of(formula) == "/" and all(id(each) in sizes for each in arguments_of(formula)):
        overwrite(formula, known[0].over(known[1], max(QUOTIENT_PLACES, known[0].size.scale)).tree)
    else:
        overwrite(formula, _divided_last(formula, known))
    return True


def _operands(node: Tree, sizes: Mapping[int, object]) -> list[Tree]:
    if id(node) in sizes:
        return [node]
    return [operand for argument in arguments_of(node) for operand in _operands(argument, sizes)]


@dataclass(frozen=True, eq=False)
class _Number:
    tree: Tree
    size: Size

    @classmethod
    def of(cls, template: str, scale: int, a: "_Number", b: "_Number") -> "_Number":
        return cls(once(template, a.tree, b.tree), Size(MAX_DIGITS, scale))

    def plus(self, sign: str, other: "_Number") -> "_Number":
        scale = max(self.size.scale, other.size.scale)
        return self.of(f"$a::DECIMAL(38, {scale}) {sign} $b::DECIMAL(38, {scale})", scale, self, other)

    def times(self, other: "_Number") -> "_Number":
        a, b = self.size.scale, other.size.scale
        return self.of(f"$a::DECIMAL(38, {a}) * $b::DECIMAL(38, {b})", a + b, self, other)

    def over(self, other: "_Number", places: int) -> "_Number":
        return self.of(_quotient(self.size, other.size, places), places, self, other)

    def negated(self) -> "_Number":
        return self.of(f"-($a::DECIMAL(38, {self.size.scale}))", self.size.scale, self, self)


class _Fraction(NamedTuple):
    numerator: _Number
    divisors: Counter[_Number]

    def expanded(self, divisors: Counter[_Number]) -> _Number:
        """The numerator for these divisors, which include its own."""
        return reduce(_Number.times, (divisors - self.divisors).elements(), self.numerator)


def _divided_last(formula: Tree, operands: list[_Number]) -> Tree:
    """Each operand is computed once. Where the fraction has too many digits, the formula is computed step by step."""
    named: dict[str, _Number] = {}
    numbers: dict[int, _Number] = {}
    values: dict[str, Tree] = {}
    for operand in operands:
        spelling = render(operand.tree)
        if spelling not in named:
            name = f"v{len(named)}"
            values[name] = operand.tree
            named[spelling] = _Number(fill(f"__operands['{name}']"), operand.size)
        numbers[id(operand.tree)] = named[spelling]

    places = max(QUOTIENT_PLACES, *(operand.size.scale for operand in operands))
    parts = {"stepwise": _stepwise(formula, numbers, places).tree}
    result = f"$stepwise::DECIMAL(38, {places})"
    fraction = _fraction(formula, numbers)
    if fraction and fraction.numerator.size.scale < MAX_DIGITS:
        divisor = reduce(_Number.times, fraction.divisors.elements())
        if divisor.size.scale < MAX_DIGITS:
            parts["quotient"] = fraction.numerator.over(divisor, places).tree
            result = f"coalesce(TRY($quotient), {result})"
    struct = ", ".join(f"'{name}': ${name}" for name in values)
    return fill(f"list_transform([{{{struct}}}], lambda __operands: {result})[1]", **values, **parts)


def _fraction(node: Tree, numbers: Mapping[int, _Number]) -> _Fraction | None:
    """None if it has too many divisors."""
    if id(node) in numbers:
        return _Fraction(numbers[id(node)], Counter())
    parts = [part for argument in arguments_of(node) if (part := _fraction(argument, numbers))]
    if len(parts) < len(node["arguments"]):
        return None
    operator, a, b = str(function_of(node)), parts[0], parts[-1]
    if len(parts) == 1:
        return _Fraction(a.numerator.negated(), a.divisors) if operator == "-" else a
    if operator == "*":
        result = _Fraction(a.numerator.times(b.numerator), a.divisors + b.divisors)
    elif operator == "/":
        # The divisors of `b` move up, and yet a zero among them must fail.
        zeros = [_Number.of("abs(sign($a))", 0, divisor, divisor) for divisor in b.divisors]
        numerator = reduce(_Number.times, b.divisors.elements(), a.numerator)
        result = _Fraction(numerator, a.divisors + Counter([b.numerator, *zeros]))
    else:
        common = a.divisors | b.divisors
        result = _Fraction(a.expanded(common).plus(operator, b.expanded(common)), common)
    return result if result.divisors.total() <= _MOST_DIVISORS else None


def _stepwise(node: Tree, numbers: Mapping[int, _Number], places: int) -> _Number:
    """Each quotient and product is rounded to `places`."""
    if id(node) in numbers:
        return numbers[id(node)]
    parts = [_stepwise(argument, numbers, places) for argument in arguments_of(node)]
    operator, a, b = str(function_of(node)), parts[0], parts[-1]
    if len(parts) == 1:
        return a.negated() if operator == "-" else a
    if operator == "/":
        return a.over(b, places)
    if operator != "*":
        return a.plus(operator, b)
    if a.size.scale + b.size.scale <= places:
        return a.times(b)
    a, b = (_Number.of(f"$a::DECIMAL(38, {each.size.scale})", each.size.scale, each, each) for each in (a, b))
    return _Number.of(rounded_product(places), places, a, b)


def rounded_product(places: int) -> str:
    """`$a * $b` for decimals whose exact product would have so many places that little room is left before them."""
    fractions = "round($a - trunc($a), 19)::DECIMAL(20, 19) * round($b - trunc($b), 19)::DECIMAL(20, 19)"
    return f"(trunc($a) * $b + ($a - trunc($a)) * trunc($b) + round({fractions}, {places}))::DECIMAL(38, {places})"


def once(template: str, a: Tree, b: Tree) -> Tree:
    """Fills in `$a` and `$b` so that each is computed once, however often the template names it."""
    repeated = [part for name, part in (("$a", a), ("$b", b)) if template.count(name) > 1]
    if all(part["class"] in ("COLUMN_REF", "CONSTANT") for part in repeated):
        return fill(template, a=a, b=b)
    body = template.replace("$a", "__pair['a']").replace("$b", "__pair['b']")
    return fill(f"list_transform([{{'a': $a, 'b': $b}}], lambda __pair: {body})[1]", a=a, b=b)


def _quotient(a: Size, b: Size, places: int) -> str:
    """`decimal_division` is quick, but takes only a dividend whose type leaves room for any quotient."""
    room = MAX_DIGITS - places - b.scale
    if room <= 0:
        return _long_division(max(a.scale, b.scale), places)
    dividend = f"$a::DECIMAL({min(a.precision, room + a.scale)}, {a.scale})"
    divisor = f"$b::DECIMAL({b.precision}, {b.scale})"
    quick = f"decimal_division({dividend}, {divisor}, {places})::DECIMAL(38, {places})"
    if a.precision - a.scale <= room:
        return quick
    limit, slow = "9" * room, _long_division(max(a.scale, b.scale), places)
    return f"CASE WHEN $a NOT BETWEEN -{limit} AND {limit} THEN {slow} ELSE {quick} END"


def _long_division(scale: int, places: int) -> str:
    """Digit by digit, in 128-bit integers. A half rounds to the even digit, as in `decimal_division`."""
    a, b = unscaled("$a", scale), unscaled("$b", scale)
    start = f"{{'quotient': abs({a}) // abs({b}), 'rest': abs({a}) % abs({b}), 'divisor': abs({b})}}"
    step = """{
        'quotient': __at['quotient'] * 10 + __at['rest'] * 10 // __at['divisor'],
        'rest': __at['rest'] * 10 % __at['divisor'],
        'divisor': __at['divisor']
    }"""
    end = f"list_reduce(range({places}), lambda __at, __digit: {step}, {start})"
    rounded = "__at['quotient'] + (__at['rest'] * 2 + __at['quotient'] % 2 > __at['divisor'])::INTEGER"
    units = f"list_transform([{end}], lambda __at: {rounded})[1] * sign($a) * sign($b)"
    return f"(({units})::DECIMAL(38, 0) * .{1:0{places}})::DECIMAL(38, {places})"


def unscaled(operand: str, scale: int) -> str:
    return f"replace({operand}::DECIMAL(38, {scale})::VARCHAR, '.', '')::HUGEINT"
