"""The speaker's terminal: prompts, typed answers and a level meter."""

import os
import queue
import sys
import textwrap
import threading

_METER_WIDTH = 30
_METER_RANGE_DB = 60


def level_bar(peak_dbov: float, width: int = _METER_WIDTH) -> str:
    filled = round(width * min(1, max(0, 1 + peak_dbov / _METER_RANGE_DB)))
    return f"[{('#' * filled).ljust(width, '.')}] {max(peak_dbov, -99):3.0f} dB"


class Terminal:
    """Lines are read on a thread, so that a recording can go on while it waits for one."""

    def __init__(self) -> None:
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._reading = False

    def show(self, text: str) -> None:
        print("\n".join(textwrap.fill(line, 80) for line in text.split("\n")), flush=True)

    def ask(self, question: str) -> str:
        """The first letter of the answer, or nothing for a bare Enter."""
        print(f"{question} ", end="", flush=True)
        while (answer := self.typed(0.2)) is None:
            pass
        return answer

    def typed(self, wait_s: float) -> str | None:
        """Like `ask`, or None if no line came in time. The end of the input reads as `q`."""
        if not self._reading:
            self._reading = True
            threading.Thread(target=self._read_line, daemon=True).start()
        try:
            line = self._lines.get(timeout=wait_s)
        except queue.Empty:
            return None
        self._reading = False
        return os.fsdecode(line).strip().lower()[:1] if line else "q"

    def meter(self, peak_dbov: float, clock: str) -> None:
        verdict = "too loud" if peak_dbov > -1 else ""
        print(f"\r{level_bar(peak_dbov)}  {clock}  {verdict:8}", end="", flush=True)

    def _read_line(self) -> None:
        # Not through sys.stdin, whose lock would still be held here if Python exits meanwhile.
        line = b""
        try:
            while not line.endswith(b"\n") and (byte := os.read(sys.stdin.fileno(), 1)):
                line += byte
        finally:
            self._lines.put(line)
