"""Draws figures over the runs as SVG. No text of a user's goes into a drawing."""

import math
from collections.abc import Mapping, Sequence
from xml.etree import ElementTree

import pygal
from pygal.style import Style

Points = Sequence[tuple[float, float]]
_COLOURS = {"figure": "#2f6fd0", "mark": "#d0303c", "doubt": "#c08a1a"}


def drawing(lines: Sequence[tuple[str, Points]], runs: int, from_zero: bool = False) -> str:
    """Each line has a role, which is a key of `_COLOURS`. Runs are counted from 1."""
    style = Style(
        background="transparent",
        plot_background="transparent",
        foreground="currentColor",
        foreground_strong="currentColor",
        foreground_subtle="#8886",
        guide_stroke_color="#8884",
        major_guide_stroke_color="#8886",
        colors=[_COLOURS[role] for role, _ in lines],
        font_family="sans-serif",
        label_font_size=13,
        major_label_font_size=13,
        title_font_size=13,
    )
    chart = pygal.XY(
        style=style,
        width=640,
        height=230,
        margin=8,
        show_legend=False,
        show_dots=False,
        js=[],
        x_title="run",
        x_labels=list(range(1, runs + 1, math.ceil(runs / 10))),
        xrange=(1, runs),
        include_x_axis=from_zero,
        max_scale=6,
        value_formatter=lambda value: f"{value:.4g}",
    )
    for role, points in lines:
        chart.add(role, list(points), stroke_style=_stroke(role))
    tree = ElementTree.fromstring(chart.render(is_unicode=True))
    for parent in list(tree.iter()):
        parent[:] = [e for e in parent if not e.tag.endswith(("}script", "}title", "}desc"))]
        parent.tag = parent.tag.rpartition("}")[2]
    return ElementTree.tostring(tree, encoding="unicode")


def _stroke(role: str) -> Mapping[str, object]:
    return {"width": 2, "dasharray": "5,4"} if role == "mark" else {"width": 2}
