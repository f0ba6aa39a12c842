"""Runs Secateur beside real Hermes 0.22.2, OpenAI Agents' SQLiteSession, an earlier release and the bare disk.

    cargo build --release && tests/tools/install_peers.sh target/peers
    python -m benchmarks.compare [--scale 1 --scale 10] [--only dedupe] [--chart docs/performance.svg]

The two sides take turns, round by round. At scale 10 it needs about 50 GB of disk and up to an hour.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from .baselines import BASELINES
from .chart import draw
from .lab import ROOT, Lab, Sample
from .workloads import WORKLOADS, Comparison

ALL = WORKLOADS | BASELINES


def spread(comparison: Comparison) -> str:
    ratios = comparison.ratios()
    if comparison.is_lower_bound():
        return f"over {min(ratios):.3g}"
    return f"{statistics.median(ratios):.3g}" + (f" ({min(ratios):.3g} to {max(ratios):.3g})" if ratios[1:] else "")


def side(samples: list[Sample]) -> list[str]:
    seconds = statistics.median(sample.seconds for sample in samples)
    time = f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"
    sizes = [max(sample.bytes_written for sample in samples), max(sample.peak_memory for sample in samples)]
    written, memory = (f"{size / 1e6:,.0f} MB" if size else "" for size in sizes)
    return [f"stopped at {time}" if samples[0].stopped else time, written, memory]


def table_row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scale", type=int, action="append", help="times the usual size [default: 1 and 10]")
    parser.add_argument("--only", action="append", choices=ALL)
    parser.add_argument("--rounds", type=int, default=3, help="at scale 1; larger scales get one round")
    parser.add_argument("--patience", type=float, default=600, help="seconds after which Hermes is stopped")
    parser.add_argument("--transcripts", type=Path, default=ROOT.parent / "shared" / "transcripts" / "chat")
    parser.add_argument("--work-dir", type=Path, help="keeps the grown stores for the next run")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the ratios at the first scale")
    args = parser.parse_args()
    if not any(args.transcripts.glob("*.jsonl.gz")):
        sys.exit(f"{args.transcripts} holds no transcripts; name a folder of .jsonl.gz files, such as samples")

    header = ["Work", "Scale", "Times faster", "Ours", "written", "memory", "Peer", "written", "memory", "Notes"]
    print(table_row(header), table_row(["---"] * len(header)), sep="\n")
    scales, charted = args.scale or [1, 10], []
    with tempfile.TemporaryDirectory() as scratch:
        for scale in scales:
            rounds = args.rounds if scale == 1 else 1
            lab = Lab((args.work_dir or Path(scratch)).resolve(), args.transcripts, scale, rounds, args.patience)
            for result in (result for name in args.only or ALL for result in ALL[name](lab)):
                cells = [result.name, str(scale), spread(result), *side(result.ours), *side(result.theirs), result.note]
                print(table_row(cells), flush=True)
                charted += [result] if scale == scales[0] else []
    if args.chart:
        args.chart.write_text(draw(charted))


main()
