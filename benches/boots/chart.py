"""The times to kubelet as an SVG bar chart: a bar for each median, and a line for its range."""

import statistics
from html import escape

from .results import Contender, Figure, Results, Scenario

TITLES = {
    Scenario.UNTHROTTLED: "Unthrottled link",
    Scenario.THROTTLED: "50 MB/s for each connection, 50 ms latency",
    Scenario.CONTROL_PLANE: "Control plane",
    Scenario.CONTROLLER_503: "kops-controller answers 503 once",
    Scenario.IN_IMAGE: "Assets already in the image",
    Scenario.WARM: "Running warm instance put into service",
}
BARS = {
    Contender.NODEUPD: (Figure.KUBELET, "#0969da"),
    Contender.BASELINE: (Figure.FINISHED, "#afb8c1"),
    Contender.NODEUP: (Figure.KUBELET, "#d4883b"),
}
WIDTH, MARGIN, LEFT, LONGEST_BAR, ROW = 720, 16, 96, 500, 20
LONGEST_SECONDS = 10
"""A longer bar is cut, or it would leave the others too short to compare."""


def _text(x: float, y: float, text: str, weight: str = "normal") -> str:
    return f'<text x="{x:.0f}" y="{y + 14:.0f}" font-weight="{weight}">{escape(text)}</text>'


def render(results: Results) -> str:
    groups = {
        title: {name: values for name in BARS if (values := results.values(scenario, name, BARS[name][0]))}
        for scenario, title in TITLES.items()
    }
    longest = max((max(values) for bars in groups.values() for values in bars.values()), default=1)
    scale = LONGEST_BAR / min(longest, LONGEST_SECONDS)
    parts = [
        _text(MARGIN, MARGIN, "Seconds until kubelet is started: medians and ranges. The baseline starts nothing.")
    ]
    y = MARGIN + ROW
    for title, bars in groups.items():
        if bars:
            parts.append(_text(MARGIN, y + ROW // 2, title, "bold"))
            y += ROW + ROW // 2
        for name, values in bars.items():
            median = statistics.median(values)
            bar, low, high = (min(value * scale, LONGEST_BAR) for value in (median, min(values), max(values)))
            parts += [
                _text(MARGIN, y, name),
                f'<rect x="{LEFT}" y="{y + 2}" width="{bar:.1f}" height="{ROW - 4}" fill="{BARS[name][1]}"/>',
                f'<path d="M{LEFT + low:.1f} {y + ROW // 2}H{LEFT + high:.1f}" stroke="#1f2328"/>',
                _text(LEFT + high + 6, y, f"{median:.2f}" + " (bar cut)" * (median > LONGEST_SECONDS)),
            ]
            y += ROW
    size = f'width="{WIDTH}" height="{y + MARGIN}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1f2328">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])
