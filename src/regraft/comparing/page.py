"""The report as one HTML page, with no script and nothing to fetch. Every name goes through `_text`."""

import math
from collections.abc import Iterator, Sequence
from html import escape
from importlib import resources

from regraft.comparing.findings import Findings, Pair, error_text, headline, is_first, layer_text
from regraft.core.dtypes import Array
from regraft.core.text import printable, shape_text

_WIDTH, _HEIGHT, _LEFT, _BOTTOM = 880, 250, 52, 26
_FLOOR, _CEILING = -8, 4  # the plot's lowest and highest powers of ten
_SHADES = 10


def page(findings: Findings, source: str, port: str, inputs: str) -> str:
    word = "agrees" if findings.agrees else "differs"
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{_text(port)} {word}: regraft verify</title>
<style>{resources.files("regraft.comparing").joinpath("page.css").read_text("utf-8")}</style>
</head>
<body>
<header class="{word}">
<h1>The port {word}</h1>
<p>{_text(headline(findings))}</p>
</header>
<dl>{"".join(f"<dt>{term}</dt><dd>{_text(text)}</dd>" for term, text in _facts(findings, source, port, inputs))}</dl>
<h2>Error by depth</h2>
{_plot(findings)}
{"".join(_heat_maps(findings))}
<h2>Paired layers</h2>
{_table(findings)}
</body>
</html>
"""


def _text(text: str) -> str:
    return escape(printable(text))


def _facts(findings: Findings, source: str, port: str, inputs: str) -> Iterator[tuple[str, str]]:
    if (first := findings.first) and (cause := findings.cause):
        yield from (("Cause", f"{cause.kind}: {cause.finding}"), ("Fix", cause.fix), ("Error sits", first.where))
        yield "Port's layer", layer_text(first.port, first.port_layer)
    yield from (("Source", source), ("Port", port), ("Input", inputs))
    yield from (("Note", note) for note in findings.notes)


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
        kind = _kind(findings, pair)
        tip = f"<title>{_text(pair.source)}: {error_text(pair.error)}</title>"
        dot = f'<circle class="{kind}" cx="{x(place):.1f}" cy="{y(pair.error):.1f}" r="{6 if kind == "first" else 3}">'
        parts.append(f'<a href="#layer-{place}">{dot}{tip}</circle></a>')
    parts.append(f'<text x="{_LEFT}" y="{_HEIGHT - 4}">input</text>')
    parts.append(f'<text x="{_WIDTH}" y="{_HEIGHT - 4}" text-anchor="end">output</text>')
    return (
        f'<svg id="plot" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Error by depth">{"".join(parts)}</svg>'
    )


def _heat_maps(findings: Findings) -> Iterator[str]:
    if findings.first is None or (heat := findings.first.heat) is None:
        return
    finite = [float(each.max(initial=0, where=each < math.inf)) for each in (heat.positions, heat.channels)]
    worst = max(finite) or 1.0
    yield '<h2>Where the first difference sits</h2><div id="heat">'
    yield _heat_map(heat.positions, worst, "The worst error at each position", 280)
    yield f"<div>{_heat_map(heat.channels, worst, 'The worst error in each channel', 480)}"
    swatches = "".join(f'<i style="opacity:{shade / _SHADES}"></i>' for shade in range(_SHADES + 1))
    yield f'<p class="key">0 {swatches} {error_text(worst)}</p></div></div>'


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
    picture = f'<svg viewBox="0 0 {columns} {rows}" {size} role="img" aria-label="{caption}">{cells}</svg>'
    return f"<figure>{picture}<figcaption>{caption}</figcaption></figure>"


def _table(findings: Findings) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells)

    lines = [f"<tr>{row('th', ['Source', 'Type', 'Shape', 'Port', 'Shape', 'Error'])}</tr>"]
    for place, pair in enumerate(findings.layers):
        source = layer_text(pair.source, pair.source_layer)
        cells = [source, pair.type, shape_text(pair.shape), pair.port, shape_text(pair.port_shape)]
        lines.append(
            f'<tr id="layer-{place}" class="{_kind(findings, pair)}">{row("td", [*cells, error_text(pair.error)])}</tr>'
        )
    return '<table id="layers">{}</table>'.format("\n".join(lines))


def _kind(findings: Findings, pair: Pair) -> str:
    if pair.agrees:
        return "same"
    return "first" if is_first(findings, pair) else "after"
