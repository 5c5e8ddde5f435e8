"""Vega-Lite into SVG and PNG, in a process of its own.

vl-convert holds the interpreter's lock while it works, and a fault in its JavaScript engine ends the process.
"""

import logging
import select
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from typing import Any, Literal

from pydantic_core import to_json

ImageFormat = Literal["svg", "png"]

_PATIENCE_S = 60
_PNG_SCALE = 2
# V8 optimises only code that has run often, and till then a chart takes twice as long. So a renderer that has
# been idle this long draws its last small charts again, this many in all: 0.7 CPU seconds and 50 MB.
_IDLE_S, _REHEARSALS, _SMALL_CHART = 0.2, 45, 100_000


class Renderer:
    """Starts a child process when first needed. It ends when the API closes its input or dies."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def _running(self) -> subprocess.Popen[bytes]:
        if self._process is None or self._process.poll() is not None:
            command = [sys.executable, "-P", "-m", __name__]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return self._process

    def start(self) -> None:
        """Lets the process load Vega, which takes 0.1 seconds, while the first chart is worked out."""
        with self._lock:
            self._running()

    def render(self, chart: dict[str, Any], format: ImageFormat) -> bytes:
        line = b"%b %b\n" % (format.encode(), to_json(chart))
        with self._lock:
            process, image = self._running(), b""
            assert process.stdin
            assert process.stdout
            timer = threading.Timer(_PATIENCE_S, process.kill)
            timer.start()
            with suppress(BrokenPipeError):
                process.stdin.write(line)
                process.stdin.flush()
                size = int(process.stdout.readline() or 0)
                image = process.stdout.read(size)
            timer.cancel()
            if not image or len(image) < size:
                self.close()
                raise RuntimeError("The renderer stopped before it had drawn the chart.")
            return image

    def close(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(BrokenPipeError), process:
                process.kill()


def _serve() -> None:
    import vl_convert

    logging.basicConfig(level=logging.ERROR)
    vl_convert.configure(allowed_base_urls=[], base_url=False)
    vl_convert.vegalite_to_svg({"mark": "point"})
    small, rehearsals = deque[str](maxlen=3), _REHEARSALS
    for line in sys.stdin.buffer:
        format, chart = line.decode().split(" ", 1)
        svg = vl_convert.vegalite_to_svg(chart)
        if "</text>" not in svg:
            raise RuntimeError("Vega logged an error, and gave a blank image.")
        image = svg.encode() if format == "svg" else vl_convert.svg_to_png(svg, scale=_PNG_SCALE)
        sys.stdout.buffer.write(b"%d\n%b" % (len(image), image))
        sys.stdout.buffer.flush()

        if len(chart) < _SMALL_CHART:
            small.append(chart)
        pause = _IDLE_S
        while rehearsals and small and not select.select([sys.stdin], [], [], pause)[0]:
            vl_convert.vegalite_to_svg(small[rehearsals % len(small)])
            rehearsals, pause = rehearsals - 1, 0


if __name__ == "__main__":
    _serve()
