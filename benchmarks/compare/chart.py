"""The ratios as a bar chart on a logarithmic scale, in SVG."""

import html
import math
import statistics

from .workloads import Comparison

WIDTH, LEFT, RIGHT, TOP, ROW = 760, 230, 700, 50, 28
LOWEST, HIGHEST = 0.3, 1000


def x(ratio: float) -> float:
    share = math.log(min(max(ratio, LOWEST), HIGHEST) / LOWEST) / math.log(HIGHEST / LOWEST)
    return round(LEFT + (RIGHT - LEFT) * share, 1)


def label(left: float, top: float, anchor: str, words: str) -> str:
    return f'<text x="{left}" y="{top}" text-anchor="{anchor}">{html.escape(words)}</text>'


def draw(comparisons: list[Comparison]) -> str:
    bottom = TOP + ROW * len(comparisons)
    shapes = [
        f'<rect width="{WIDTH}" height="{bottom + 30}" fill="white"/>',
        f'<g font-size="16" font-weight="bold">{label(LEFT, 28, "start", "Times faster than the peer")}</g>',
    ]
    for tick in (1, 10, 100, 1000):
        shapes.append(f'<path d="M{x(tick)} {TOP}V{bottom}" stroke="{"#444" if tick == 1 else "#ddd"}"/>')
        shapes.append(label(x(tick), bottom + 18, "middle", f"{tick}x"))
    for row, comparison in enumerate(comparisons):
        rounds = comparison.ratios()
        middle, median = TOP + ROW * row + ROW // 2, statistics.median(rounds)
        figure = f"over {min(rounds):.3g}x" if comparison.is_lower_bound() else f"{median:.3g}x"
        colour = "#1b7f5c" if median >= 1 else "#c2410c"
        shapes += [
            label(LEFT - 8, middle + 4, "end", comparison.name),
            f'<path d="M{x(1)} {middle}H{x(median)}" stroke="{colour}" stroke-width="16"/>',
            f'<path d="M{x(min(rounds))} {middle}H{x(max(rounds))}" stroke="#111" stroke-width="2"/>',
            label(x(max(*rounds, 1)) + 6, middle + 4, "start", figure),
        ]
    frame = f'viewBox="0 0 {WIDTH} {bottom + 30}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *shapes, "</svg>\n"])
