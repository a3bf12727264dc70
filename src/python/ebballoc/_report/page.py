"""A report as one HTML page that loads nothing and runs no script."""

from collections.abc import Callable, Iterator
from html import escape

from ebballoc._report.model import Block, Device, Report
from ebballoc._report.plain import UNKNOWN_PLACE, figures, origin, seconds
from ebballoc._text import html_table, printable
from ebballoc._units import format_size

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; margin-bottom: 0; overflow-wrap: anywhere; }
h2 { font-size: 1.25rem; margin-top: 2.5rem; }
h3 { font-size: 1.05rem; margin: 2rem 0 .5rem; }
p, dt, footer { color: #555; }
dl { display: flex; flex-wrap: wrap; gap: .75rem; }
dl div { background: #f3f5f7; border-radius: 6px; padding: .6rem 1rem; }
dd { margin: 0; font-size: 1.2rem; font-weight: 600; overflow-wrap: anywhere; }
svg { width: 100%; height: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: left; vertical-align: top; padding: .25rem 1.25rem .25rem 0;
         border-bottom: 1px solid #e2e5e8; }
td:last-child, .owners td:first-child { overflow-wrap: anywhere; }
.blocks td:nth-child(odd), .blocks th { white-space: nowrap; }
.blocks td:last-child { width: 60%; white-space: normal; }
summary { cursor: pointer; }
details div { padding-left: 1.1rem; color: #555; }
.note { border-left: 3px solid #e69f00; padding-left: .75rem; }
footer { margin-top: 2.5rem; }
"""


def _text(text: str) -> str:
    return escape(printable(text))


def _call_site(block: Block) -> str:
    callers = "".join(f"<div>{_text(frame)}</div>" for frame in block.call_site[1:])
    first = _text(origin(block))
    return f"<details><summary>{first}</summary>{callers}</details>" if callers else first


def _blocks(blocks: list[Block]) -> Iterator[str]:
    yield '<table class="blocks">'
    yield "<thead><tr><th>size</th><th>owner</th><th>allocated at</th><th>from</th></tr></thead>"
    for block in blocks:
        cells = (
            format_size(block.size),
            _text(block.owner),
            seconds(block.time_ns),
            _call_site(block),
        )
        yield "<tr>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>"
    yield "</table>"


def _owners(device: Device) -> str:
    rows = (
        (owner.name, *map(format_size, (owner.share_of_need, owner.need, owner.never_freed)))
        for owner in sorted(device.owners, key=lambda owner: -owner.share_of_need)
        if owner.need
    )
    table = html_table(("owner", "share at the peak", "own peak", "never freed"), rows)
    return f'<div class="owners">{table}</div>'


def _sites(device: Device) -> str:
    rows = (
        (format_size(site.size), f"{site.blocks:,}", site.place or UNKNOWN_PLACE)
        for site in device.sites_at_peak
    )
    return html_table(("live", "blocks", "from"), rows)


def _section(report: Report, device: Device, chart: str) -> Iterator[str]:
    yield f"<h2>Device {device.ordinal}</h2>\n<dl>"
    for label, value in figures(report, device):
        yield f"<div><dt>{_text(label)}</dt><dd>{_text(value)}</dd></div>"
    yield "</dl>"
    yield chart
    if len(device.owners) > 1:
        yield "<h3>Owners</h3>"
        yield _owners(device)
    if any(site.place for site in device.sites_at_peak):
        yield "<h3>Call sites at the peak</h3>"
        yield _sites(device)
    if device.at_peak:
        yield f"<h3>Largest blocks at the peak ({seconds(device.peak.time_ns)})</h3>"
        yield from _blocks(device.at_peak)
    yield "<h3>Never freed</h3>"
    if device.never_freed:
        yield (
            f"<p>{format_size(device.never_freed_bytes)} in {device.never_freed_blocks:,} block(s) "
            "were live when the file ended. The largest:</p>"
        )
        yield from _blocks(device.never_freed)
    else:
        yield "<p>Every block was freed.</p>"


def render(report: Report, draw_svg: Callable[[Device], bytes] | None) -> str:
    def chart(device: Device) -> str:
        if draw_svg is None:
            return '<p class="note">The chart needs Matplotlib: pip install "ebballoc[plot]"</p>'
        svg = draw_svg(device).decode()
        return svg[svg.index("<svg") :]

    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy"',
        "      content=\"default-src 'none'; style-src 'unsafe-inline'\">",
        f"<title>GPU memory: {_text(report.name)}</title>\n<style>{_STYLE}</style>",
        f"<h1>GPU memory of {_text(report.name)}</h1>",
        f"<p>{report.events:,} events, replayed through ebballoc's pool on an emulated GPU.</p>",
        *(f'<p class="note">{_text(note)}</p>' for note in report.notes),
        *(part for device in report.devices for part in _section(report, device, chart(device))),
        "<footer><b>Live</b> bytes are those asked for and not yet freed, and the <b>need</b> is",
        "their peak. <b>Held</b> bytes are what an allocator has from the driver.</footer>",
        "</html>\n",
    ]
    return "\n".join(parts)
