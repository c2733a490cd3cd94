"""The speaker's terminal: prompts, typed answers and a level meter."""

import os
import queue
import sys
import textwrap
import threading

_METER_WIDTH = 30
_METER_RANGE_DB = 60


class Terminal:
    """Lines are read on a thread, so that a recording can go on while it waits for one."""

    def __init__(self) -> None:
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._ended = threading.Event()
        threading.Thread(target=self._read, daemon=True).start()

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
        try:
            return self._lines.get(timeout=wait_s).strip().lower()[:1]
        except queue.Empty:
            return "q" if self._ended.is_set() and self._lines.empty() else None

    def meter(self, peak_dbov: float, clock: str) -> None:
        peak_dbov = max(peak_dbov, -99)
        filled = round(_METER_WIDTH * min(1, max(0, 1 + peak_dbov / _METER_RANGE_DB)))
        verdict = "too loud" if peak_dbov > -1 else ""
        bar = ("#" * filled).ljust(_METER_WIDTH, ".")
        print(f"\r[{bar}] {peak_dbov:3.0f} dB  {clock}  {verdict:8}", end="", flush=True)

    def _read(self) -> None:
        # Not sys.stdin itself, whose lock would still be held here when Python exits.
        pending = b""
        try:
            while chunk := os.read(sys.stdin.fileno(), 1024):
                *lines, pending = (pending + chunk).split(b"\n")
                for line in lines:
                    self._lines.put(line.decode(errors="replace"))
        finally:
            self._ended.set()
