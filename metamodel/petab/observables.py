"""The observable table: what is measured, and its noise."""

from collections.abc import Collection, Mapping

from metamodel.errors import InputError, unknown
from metamodel.formulas import Formula, Name, names, substitute
from metamodel.petab.conditions import value_of
from metamodel.petab.formulas import read_formula
from metamodel.petab.tables import Row

FILLING = ("observableParameters", "noiseParameters")
"""The columns of the measurement table that fill placeholders."""
TRANSFORMS = {"lin": "linear", "log": "log", "log10": "log10"}


class Observable:
    """One row of the table."""

    def __init__(self, row: Row) -> None:
        from petab.v1.observables import get_formula_placeholders

        self.row, self.id = row, row.cells["observableId"]
        self.transform = TRANSFORMS[row.choice("observableTransformation", TRANSFORMS, "lin")]
        self.noise = row.choice("noiseDistribution", ("normal", "laplace"), "normal")
        self.formulas: dict[str, Formula] = {}
        for column in ("observableFormula", "noiseFormula"):
            with row.at(column):
                self.formulas[column] = read_formula(row.cells[column])
        both = f"{row.cells['observableFormula']} {row.cells['noiseFormula']}"
        try:
            self.placeholders: dict[str, list[str]] = {
                "observableParameters": get_formula_placeholders(both, self.id, "observable"),
                "noiseParameters": get_formula_placeholders(row.cells["noiseFormula"], self.id, "noise"),
            }
        except AssertionError:
            raise row.error("the numbers of the placeholders have a gap. Count them from 1.") from None

    def ids(self, column: str) -> list[str]:
        """Those in a formula that something else must define."""
        own = {"time", *self.placeholders["observableParameters"]}
        own |= {self.id, *self.placeholders["noiseParameters"]} if column == "noiseFormula" else set()
        return [symbol.name for symbol in names(self.formulas[column]) if symbol.name not in own]

    def check(self, known: Collection[str]) -> None:
        """Refuse an id that is not `known`, and one of its own that is."""
        if self.id in known:
            raise self.row.error(f"{self.id} is also in the model or the parameter table. Rename the observable.")
        for column in self.formulas:
            for id in (id for id in self.ids(column) if id not in known):
                fix = "If it is a new parameter, add it to the parameter table."
                raise self.row.error(f"{column}: {unknown('id', id, known)} {fix}")

    def filled(self, measurement: Row, known: Collection[str]) -> tuple[Formula, Formula]:
        """The observable and its sd, with the values that a measurement gives the placeholders."""
        values: dict[str, Formula] = {}
        for column, placeholders in self.placeholders.items():
            cells = text.split(";") if (text := measurement.text(column, known)) else []
            with measurement.at(column):
                if len(cells) != len(placeholders):
                    raise InputError(
                        f"there are {len(cells)} values, but {self.id} has {len(placeholders)} such placeholders "
                        f"({self.row.where}). Give one for each, with semicolons between."
                    )
                values |= zip(placeholders, (value_of(cell.strip(), known) for cell in cells), strict=True)
        observed = replaced(self.formulas["observableFormula"], values)
        return observed, replaced(self.formulas["noiseFormula"], values | {self.id: observed})


def replaced(formula: Formula, values: Mapping[str, Formula]) -> Formula:
    """With the `values` in the place of their names."""

    def value(symbol: Name) -> Formula:
        return values.get(symbol.name, symbol)

    return substitute(formula, value)
