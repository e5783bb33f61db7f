"""Series whose values follow from their own past, as scans.

Each series carries its last few values. In a step each takes a turn, or passes if its clock is coarser. A stretch of
steps in which every series keeps its formula is one scan, and all that reads none of the series is computed outside it.
"""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from metamodel.exchange.pymc_export.pieces import Indices, Piece, Pieces, compute, owners, picked, schedule
from metamodel.exchange.pymc_export.tensors import is_tensor, on_tensors, tensor
from metamodel.formulas import Call, Computed, Formula, Name, names
from metamodel.graph import Graph

Outside = Callable[[Formula, Piece], Any]
"""The value of a formula that reads none of the series: one, or one for each row of the piece."""


@dataclass(frozen=True)
class _Turn:
    """`columns` have what the `body` needs, and whether the series moves: one for all steps, or one for each."""

    name: str
    body: Formula
    columns: dict[Any, Any]


def _hoisted(formula: Formula, inside: Container[str], parts: dict[Formula, Name]) -> Formula:
    """The formula with a name in place of each of the largest `parts` that read nothing `inside`."""
    if isinstance(formula, Computed) or not any(symbol.name in inside for symbol in names(formula)):
        return parts.setdefault(formula, Name(f"#{len(parts)}"))
    if isinstance(formula, Call):
        return formula.of(tuple(_hoisted(argument, inside, parts) for argument in formula.arguments))
    return formula


class Recursion:
    """`values` gives each series as a vector."""

    def __init__(self, graph: Graph, pieces: Pieces, outside: Outside) -> None:
        self.pieces, self.outside, self.steps = pieces, outside, schedule(graph, pieces)
        self.owners = {name: owners(own) for name, own in pieces.items()}
        self.depths = dict.fromkeys(self.steps, 1)
        self.ages: dict[tuple[Piece, Name], tuple[Indices, Indices]] = {}
        """How many values ago the slices lie that each row reads between."""
        turn = {name: index for index, name in enumerate(self.steps)}
        for name, piece in ((name, piece) for name, own in pieces.items() for piece in own):
            for symbol in (symbol for symbol in piece.reads if symbol.name in pieces):
                now = self.steps[name][piece.nodes] + (turn[symbol.name] < turn[name])
                latest, positions = self.steps[symbol.name].searchsorted(now) - 1, piece.located[symbol]
                older = latest - positions.astype(np.intp)
                self.ages[piece, symbol] = older, latest - np.ceil(positions).astype(np.intp)
                self.depths[symbol.name] = max(self.depths[symbol.name], int(older.max()) + 1)

    def values(self) -> dict[str, Any]:
        every = np.arange(max(own[-1] for own in self.steps.values()) + 1)
        nodes = {name: own.searchsorted(every, "right") - 1 for name, own in self.steps.items()}
        formulas = np.array([self.owners[name][0][own] - 2 * len(every) * (own < 0) for name, own in nodes.items()])
        changes = np.flatnonzero(np.diff(formulas).any(axis=0)) + 1
        past = {name: tensor(np.zeros(depth) if depth > 1 else 0.0) for name, depth in self.depths.items()}
        found: dict[str, list[Any]] = {name: [] for name in past}
        for start, stop in pairwise([0, *changes.tolist(), len(every)]):
            moves = {name: np.isin(every[start:stop], own) for name, own in self.steps.items()}
            turns = [self._turn(name, nodes[name][start:stop], own) for name, own in moves.items() if own.any()]
            for name, trace in self._run(turns, past, stop - start).items():
                past[name] = trace[-1]
                found[name].append(picked(trace if trace.ndim == 1 else trace[:, 0], np.flatnonzero(moves[name])))
        return {name: pt.concatenate(parts) for name, parts in found.items()}

    def _turn(self, name: str, nodes: Indices, moves: Any) -> _Turn:
        index, rows = self.owners[name][0][nodes[0]], self.owners[name][1][nodes]
        piece, parts = self.pieces[name][index], dict[Formula, Name]()
        body = _hoisted(piece.formula, self.pieces, parts)
        columns: dict[Any, Any] = {symbol: self.outside(part, piece) for part, symbol in parts.items()}
        for symbol in (symbol for symbol in piece.reads if symbol.name in self.pieces):
            columns[symbol, "older"], columns[symbol, "newer"] = self.ages[piece, symbol]
            columns[symbol, "share"] = piece.located[symbol] % 1
        columns = {key: picked(own, rows) if getattr(own, "ndim", 0) else own for key, own in columns.items()}
        columns["moves"] = moves.astype(np.int8)
        for key, own in columns.items():
            if isinstance(own, np.ndarray) and own.ndim and (own == own[0]).all():
                columns[key] = own[0].item()
        return _Turn(name, body, columns)

    def _run(self, turns: list[_Turn], past: Mapping[str, Any], count: int) -> dict[str, Any]:
        """The carried values of the series that move, after each step."""
        moving = [turn.name for turn in turns]
        columns = {(turn.name, key): own for turn in turns for key, own in turn.columns.items()}
        varying = {key: pt.as_tensor(own) for key, own in columns.items() if getattr(own, "ndim", 0)}
        steady = {key: own for key, own in columns.items() if is_tensor(own) and key not in varying}
        resting = {name: own for name, own in past.items() if name not in moving}

        def step(*given: Any) -> list[Any]:
            known = columns | dict(zip([*varying, *moving, *steady, *resting], given, strict=True))
            for turn in turns:
                known[turn.name] = _moved(turn, known)
            return [known[name] for name in moving]

        first, others = [past[name] for name in moving], [*steady.values(), *resting.values()]
        if count == 1:
            traces = [last[None] for last in step(*(own[0] for own in varying.values()), *first, *others)]
        else:
            traces = pytensor.scan(step, list(varying.values()), first, others, n_steps=count, return_updates=False)
        return dict(zip(moving, traces if isinstance(traces, list) else [traces], strict=True))


def _moved(turn: _Turn, known: Mapping[Any, Any]) -> Any:
    def leaf(symbol: Name) -> Any:
        if symbol in turn.columns:
            return known[turn.name, symbol]
        if not (past := known[symbol.name]).ndim:
            return past
        older, newer, share = (known[turn.name, (symbol, key)] for key in ("older", "newer", "share"))
        between = is_tensor(share) or share
        return past[older] + tensor(share) * (past[newer] - past[older]) if between else past[older]

    past, moves = known[turn.name], known[turn.name, "moves"]
    new = tensor(compute(turn.body, leaf, on_tensors))
    new = pt.concatenate([new[None], past[:-1]]) if past.ndim else new
    return pt.specify_shape(pt.switch(moves, new, past) if is_tensor(moves) else new, past.type.shape)
