"""Twins of format 1, whose wiring was fixed, rewired as a block diagram that sounds the same.

feeds -> sum -> gain -> backlash -> curve -> gain -> (+ touches) -> output filter -> (+ noise)
"""

from typing import Any

import msgspec
import numpy as np

from handsetlab.degrade.twin.blocks import (
    Backlash,
    Block,
    Curve,
    Fir,
    LevelDetector,
    LevelTable,
    Modulator,
    Values,
)
from handsetlab.degrade.twin.handset import INPUT, Handset, Node

Saved = dict[str, Any]

_LEVELS_DB = np.arange(-72.0, 0.0, 4.0)
_TOUCH_LEVELS_DB = np.array([-52.0, -40.0, -30.0, -20.0, -10.0])
_KNEE = 0.08
_WIRE = Fir(np.ones(1))


def migrated(saved: Saved) -> Saved:
    """The fields of today's `Twin`."""
    kept = ("band_hz", "seen_dbov", "noise_slope", "lines")
    return {name: saved[name] for name in kept if name in saved} | {
        "handset": _Wiring(saved).handset(),
        "steady": _fir(saved["steady"]),
    }


def _numbers(values: Any) -> Values:
    return np.asarray_chkfinite(values, float)


def _fir(saved: Saved) -> Fir:
    return Fir(_numbers(saved["taps"]), len(saved["taps"]) // 2)


def _softened(x: Values) -> Values:
    return (1 + (x / _KNEE) ** 2) ** -0.5


class _Wiring:
    def __init__(self, twin: Saved) -> None:
        self._twin, self._old = twin, twin["handset"]
        self._nodes: list[Node] = []
        self._detectors: list[str] = []

    def _add(self, name: str, block: Block, *inputs: str) -> str:
        self._nodes.append(Node(name, inputs, block))
        return name

    def _curve(self, name: str, saved: Saved | None, source: str) -> str:
        if saved is None:
            return source
        curve = Curve(saved["reach"], _numbers(saved["values"]), self._old.get("oversample", 1))
        return self._add(name, curve, source)

    def _controlled(self, name: str, row: int, *inputs: str) -> str:
        """Rows 0 and 1 held the log gain on each side of the curve, and the rest a share less 1."""
        if not self._detectors:
            return self._add(name, _WIRE, *inputs)
        values = _numbers(self._old["tables"][row])
        values[0] += row >= 2
        tables = _tables(self._detectors, values)
        return self._add(name, Modulator("share" if row >= 2 else "gain", tables), *inputs)

    def handset(self) -> Handset:
        old = self._old
        given = self._add("input gain", Fir(_numbers([self._twin["input_gain"]])), INPUT)
        if limit := old.get("input_limit"):
            given = self._add("input limit", Curve.through(lambda x: x, limit, 3), given)
        self._detectors = [
            self._add(f"detector {number}", msgspec.convert(saved, LevelDetector), given)
            for number, saved in enumerate(old.get("detectors", ()), 1)
        ]
        joining = [self._add("front", _fir(old["front"]), given)]
        bypassing: list[str] = []
        bent = []
        for number, feed in enumerate(old.get("feeds", ()), 1):
            filtered = self._add(f"feed {number}", _fir(feed["fir"]), given)
            curved = self._curve(f"feed curve {number}", feed.get("curve"), filtered)
            shared = self._controlled(f"feed share {number}", number + 1, curved)
            (bypassing if feed.get("bypass") else joining).append(shared)
            if feed.get("curve"):
                bent.append(shared)
        drive = self._controlled("input control", 0, *joining)
        if old.get("backlash"):
            drive = self._add("backlash", msgspec.convert(old["backlash"], Backlash), drive)
        curved = self._curve("curve", old.get("curve"), drive)
        inner = self._controlled("output control", 1, curved, *bypassing)
        touches = [
            self._add(
                f"touch {number}", _fir(saved), self._touched(number, given, drive, inner, bent)
            )
            for number, saved in enumerate(old.get("touches", ()))
        ]
        output = self._add("output", _fir(old["output"]), inner, *touches)
        if self._twin.get("modulated"):
            self._add_noise(drive, output)
        return Handset(tuple(self._nodes))

    def _touched(self, number: int, given: str, drive: str, inner: str, bent: list[str]) -> str:
        """Five touches were fed by level, eight by even and odd bends, and the rest by feeds."""
        name = f"touch source {number}"
        if number < 5:
            if number == 0 and not self._detectors:
                self._add("detector 1", LevelDetector(8, 8, exponent=2), given)
            table = LevelTable("detector 1", _TOUCH_LEVELS_DB, np.eye(5)[number])
            return self._add(name, Modulator("share", (table,)), inner)
        if number >= 13:
            return self._controlled(name, 1, bent[number - 13])
        if number == 9:
            self._add("slope", Fir(np.array([1.0, 0.0, -1.0]), 1), drive)
        if number == 11:
            self._add("untouched output", _fir(self._old["output"]), inner)
        source = (drive, given, "slope", "untouched output")[(number - 5) // 2]
        if number % 2:
            return self._add(
                name, Curve.through(lambda x: x * x * _softened(x) / _KNEE, 16, 2049), source
            )
        return self._add(name, Curve.through(lambda x: x * (1 - _softened(x)), 16, 2049), source)

    def _add_noise(self, drive: str, output: str) -> None:
        detectors = [
            self._add("output level", LevelDetector(1, 1, exponent=2), output),
            self._add("quick drive level", LevelDetector(1, 1, exponent=2), drive),
            self._add("slow drive level", LevelDetector(15, 15, exponent=2), drive),
            *self._detectors,
        ]
        noises = []
        for number, saved in enumerate(self._twin["modulated"], 1):
            modulator = Modulator("noise", _tables(detectors, _numbers(saved["tables"])))
            white = self._add(f"noise {number}", modulator, INPUT)
            noises.append(self._add(f"noise colour {number}", _fir(saved["colour"]), white))
        self._add("output with noise", _WIRE, output, *noises)


def _tables(detectors: list[str], rows: Values) -> tuple[LevelTable, ...]:
    return tuple(
        LevelTable(detector, _LEVELS_DB, row) for detector, row in zip(detectors, rows, strict=True)
    )
