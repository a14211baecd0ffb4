"""Time, peak memory and report size of `streetdiff study` on 2,000 and 20,000 frames.

python benchmarks/study_scale.py [--frames 2000 20000]

Every step runs, masks included, on 96×64 images. The VLM is a scripted server and the detector
compares pixels, so this measures all that surrounds the networks. stage_costs.py measures them.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.chat_server import Call, ChatServer
from support.panels import observer, start, write_panel

YEARS = (2018, 2020, 2022, 2024)


def measure(folder: Path, frames: int) -> tuple[float, float, float]:
    panel, out = write_panel(folder / "panel", frames // len(YEARS), YEARS), folder / "out"

    def forgetful(call: Call) -> object:
        server.calls.clear()
        return observer(call)

    with ChatServer(forgetful) as server:
        began = time.perf_counter()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": None}
        _, status, usage = os.wait4(
            start("study", panel, "--out", out, *server.options, **quiet).pid, 0
        )
        seconds = time.perf_counter() - began
    if status:
        sys.exit("study failed")
    cpu, peak_mb = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3
    report_mb = (out / "report.html").stat().st_size / 1e6
    print(
        f"{frames:>6,} frames: {seconds:.0f} s ({cpu:.0f} s of CPU), {peak_mb:.0f} MB, "
        f"report {report_mb:.1f} MB",
        flush=True,
    )
    return seconds, cpu, peak_mb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, nargs=2, default=(2_000, 20_000))
    sizes = parser.parse_args().frames
    with tempfile.TemporaryDirectory() as folder:
        small, large = (measure(Path(folder, str(frames)), frames) for frames in sizes)
    time_by, cpu_by, memory_by = (big / little for big, little in zip(large, small, strict=True))
    print(
        f"The larger takes {time_by:.1f} times the time ({cpu_by:.1f} in CPU) and {memory_by:.2f} "
        "times the memory (targets for ten times the frames: 12 and 1.5)."
    )


if __name__ == "__main__":
    main()
