"""The report as one HTML page, with no script and nothing to fetch. Every name goes through `_text`."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources

from regraft.comparing.findings import (
    Cause,
    Fault,
    Findings,
    Heat,
    Pair,
    error_text,
    headline,
    is_at,
    layer_text,
    proof_text,
)
from regraft.core.dtypes import Array
from regraft.core.text import counted, printable, shape_text

_WIDTH, _HEIGHT, _LEFT, _BOTTOM = 880, 220, 52, 26
_FLOOR, _CEILING = -8, 4  # the plot's lowest and highest powers of ten
_SHADES = 10
_AFTER_A_FAULT = (
    """<p class="key">After each fault the source is given the port's values, so that later faults show.</p>"""
)


def page(
    findings: Findings, source: str, port: str, inputs: str, preprocessing: str = "", tried: Sequence[str] = ()
) -> str:
    """`inputs` are those that the layers were compared on, and the outputs agreed on all that were `tried`."""
    word = "agrees" if findings.agrees else "differs"
    facts = [("Source", source), ("Port", port), ("Input", inputs), ("Preprocessing", preprocessing or "none")]
    facts += [("" if place else "Agreed on", told) for place, told in enumerate(tried)]
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{_text(port)} {word}: regraft verify</title>
<style>{resources.files("regraft.comparing.report").joinpath("page.css").read_text("utf-8")}</style>
</head>
<body>
<header class="{word}">
<h1>The port {word}{f": {counted(len(findings.faults), 'fault')}" if findings.faults else ""}</h1>
{_summary(findings)}
</header>
{_facts([*facts, *(("Note", note) for note in findings.notes)])}
<h2>Error by depth</h2>
{_plot(findings)}
{_AFTER_A_FAULT if findings.faults else ""}
{"".join(_fault(number, fault) for number, fault in enumerate(findings.faults, 1))}
{_losses(findings)}
<h2>Paired layers</h2>
{_layers(findings)}
</body>
</html>
"""


def _text(text: str) -> str:
    return escape(printable(text))


def _facts(facts: Iterable[tuple[str, str]]) -> str:
    return "<dl>{}</dl>".format("".join(f"<dt>{term}</dt><dd>{_text(text)}</dd>" for term, text in facts))


def _summary(findings: Findings) -> str:
    if not findings.faults:
        return f"<p>{_text(headline(findings))}</p>"
    links = (f'<li><a href="#fault-{n}">{_title(fault)}</a></li>' for n, fault in enumerate(findings.faults, 1))
    return f"<ol>{''.join(links)}</ol>"


def _title(fault: Fault) -> str:
    return f"{_text(fault.cause.kind)} at <code>{_text(fault.first.port_layer)}</code>"


def _fault(number: int, fault: Fault) -> str:
    first, cause = fault.first, fault.cause
    facts = [
        ("Cause", cause.finding),
        ("Fix", cause.fix),
        ("Proof", _proof(cause)),
        ("In the source", layer_text(first.source, first.source_layer)),
        ("In the port", layer_text(first.port, first.port_layer)),
        ("Error", f"{error_text(first.error)}, {first.where}"),
    ]
    heat = _heat_maps(first.heat) if first.heat else ""
    heading = f"<h2>Fault {number}: {_title(fault)}</h2>"
    return f'<section id="fault-{number}">{heading}{_facts(facts)}{_path(fault)}{heat}</section>'


def _proof(cause: Cause) -> str:
    return "none" if cause.error is None else proof_text(cause)


def _path(fault: Fault) -> str:
    """The layers around a fault, from top to bottom, with the source's on the left and the port's on the right."""

    def box(tensor: str, layer: str, detail: str) -> str:
        return f"<div><code>{_text(layer_text(tensor, layer or tensor))}</code><small>{_text(detail)}</small></div>"

    def step(pair: Pair) -> str:
        ours = box(pair.source, pair.source_layer, f"{pair.type} {shape_text(pair.shape)}")
        theirs = box(pair.port, pair.port_layer, shape_text(pair.port_shape))
        return f'<li class="{_kind([fault], pair)}">{ours}<span>{error_text(pair.error)}</span>{theirs}</li>'

    if not fault.path:
        return ""
    return f'<ol class="path"><li><b>Source</b><b>Error</b><b>Port</b></li>{"".join(map(step, fault.path))}</ol>'


def _losses(findings: Findings) -> str:
    rows = [
        _row("td", [layer_text(x.source, x.source_layer), layer_text(x.port, x.port_layer), f"{x.db:.1f}"])
        for x in findings.losses
    ]
    if not rows:
        return ""
    body = "".join(f"<tr>{row}</tr>" for row in [_row("th", ["Source", "Port", "Signal to noise, dB"]), *rows])
    return f'<h2>What quantisation costs in each layer, the worst first</h2><table id="losses">{body}</table>'


def _plot(findings: Findings) -> str:
    layers = findings.layers
    worst = max([1, *(pair.error for pair in layers if pair.error and math.isfinite(pair.error))])
    top = min(_CEILING, math.ceil(math.log10(worst)))

    def x(place: int) -> float:
        return _LEFT + (_WIDTH - _LEFT - 8) * (place + 0.5) / len(layers)

    def y(error: float | None) -> float:
        power = top if error is None or math.isnan(error) else min(top, math.log10(max(error, 10.0**_FLOOR)))
        return 12 + (_HEIGHT - _BOTTOM - 12) * (top - power) / (top - _FLOOR)

    def rule(error: float, kind: str) -> str:
        return f'<line class="{kind}" x1="{_LEFT}" x2="{_WIDTH}" y1="{y(error):.1f}" y2="{y(error):.1f}"/>'

    parts = []
    for power in range(_FLOOR, top + 1, 2):
        label = f'<text x="{_LEFT - 6}" y="{y(10.0**power) + 4:.1f}" text-anchor="end">1e{power}</text>'
        parts += [rule(10.0**power, "grid"), label]
    parts.append(rule(findings.tolerance, "limit"))
    parts.append(f'<text x="{_LEFT + 6}" y="{y(findings.tolerance) - 5:.1f}">tolerance</text>')
    points = " ".join(f"{x(place):.1f},{y(pair.error):.1f}" for place, pair in enumerate(layers))
    parts.append(f'<polyline points="{points}"/>')
    for place, pair in enumerate(layers):
        kind = _kind(findings.faults, pair)
        tip = f"<title>{_text(pair.source)}: {error_text(pair.error)}</title>"
        dot = f'<circle class="{kind}" cx="{x(place):.1f}" cy="{y(pair.error):.1f}" r="{6 if kind == "fault" else 3}">'
        parts.append(f'<a href="#layer-{place}">{dot}{tip}</circle></a>')
    parts.append(f'<text x="{_LEFT}" y="{_HEIGHT - 4}">input</text>')
    parts.append(f'<text x="{_WIDTH}" y="{_HEIGHT - 4}" text-anchor="end">output</text>')
    return (
        f'<svg id="plot" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Error by depth">{"".join(parts)}</svg>'
    )


def _heat_maps(heat: Heat) -> str:
    finite = [float(each.max(initial=0, where=each < math.inf)) for each in (heat.positions, heat.channels)]
    worst = max(finite) or 1.0
    positions = _heat_map(heat.positions, worst, "The worst error at each position", 220)
    channels = _heat_map(heat.channels, worst, "The worst error in each channel", 480)
    swatches = "".join(f'<i style="opacity:{shade / _SHADES}"></i>' for shade in range(_SHADES + 1))
    return (
        f'<div class="heat">{positions}<div>{channels}<p class="key">0 {swatches} {error_text(worst)}</p></div></div>'
    )


def _heat_map(errors: Array, worst: float, caption: str, longest: int) -> str:
    rows, columns = errors.shape
    cells = "".join(
        f'<rect x="{column}" y="{row}" width="1" height="1" opacity="{min(1, error / worst):.2f}"/>'
        for row, line in enumerate(errors.tolist())
        for column, error in enumerate(line)
        if error > worst / 200
    )
    side = min(40, longest / max(rows, columns))
    size = f'width="{columns * side:.0f}" height="{max(24, rows * side):.0f}" preserveAspectRatio="none"'
    image = f'<svg viewBox="0 0 {columns} {rows}" {size} role="img" aria-label="{caption}">{cells}</svg>'
    return f"<figure>{image}<figcaption>{caption}</figcaption></figure>"


def _row(tag: str, cells: Sequence[str]) -> str:
    return "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells)


def _layers(findings: Findings) -> str:
    lines = [f"<tr>{_row('th', ['Source', 'Type', 'Shape', 'Port', 'Shape', 'Error'])}</tr>"]
    for place, pair in enumerate(findings.layers):
        source, port = layer_text(pair.source, pair.source_layer), layer_text(pair.port, pair.port_layer or pair.port)
        cells = [source, pair.type, shape_text(pair.shape), port, shape_text(pair.port_shape), error_text(pair.error)]
        lines.append(f'<tr id="layer-{place}" class="{_kind(findings.faults, pair)}">{_row("td", cells)}</tr>')
    return '<table id="layers">{}</table>'.format("\n".join(lines))


def _kind(faults: Sequence[Fault], pair: Pair) -> str:
    if pair.agrees:
        return "same"
    return "fault" if any(is_at(fault, pair) for fault in faults) else "after"
