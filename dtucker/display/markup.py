"""Pieces of HTML, in which every text is escaped, and tables as plain text."""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from html import escape

_CELL = "text-align:left;vertical-align:top;padding:0.25em 1em 0.25em 0.5em;white-space:pre-line"
_PAGE = (
    "body{font:15px/1.4 system-ui,sans-serif;color:#222;max-width:1050px;margin:2em auto;padding:0 1em}"
    "h2{margin:1.6em 0 0.2em;font-size:1.2em}p{margin:0.2em 0 0.6em;color:#555}"
    "h1{font-size:1.6em}h1,h2,p,td:only-of-type{overflow-wrap:anywhere}div{overflow-x:auto}"
    "tr:nth-child(odd){background:#f4f4f4}"
    "img{max-width:100%;vertical-align:top}"
    ".verdict,.doubt{border-left:5px solid #2a7d46;background:#eef7f0;padding:0.6em 0.9em;margin:0.8em 0}"
    ".doubt{border-color:#c26a00;background:#fdf3e3}.verdict p,.doubt p{color:#222;margin:0.5em 0 0}"
    ".verdict>strong,.doubt>strong{font-size:1.15em}"
)


def tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def link(name: str, address: str) -> str:
    return f'{escape(name)}: <a href="{escape(address)}" target="_blank">{escape(address)}</a>'


def table(title: str, rows: Iterable[Sequence[str]]) -> str:
    """Return an HTML table in which the first cell of each row is its heading.

    Its classes keep Jupyter from reading what lies between two `$` as maths.
    """
    lines = (
        f'<tr><th style="{_CELL};white-space:nowrap">{escape(head)}</th>'
        + "".join(f'<td style="{_CELL}">{escape(cell)}</td>' for cell in cells)
        + "</tr>"
        for head, *cells in rows
    )
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{tag("strong", title) if title else ""}'
        f'<table style="border-collapse:collapse;margin:0.4em 0">{"".join(lines)}</table></div>'
    )


def box(kind: str, title: str, paragraphs: Iterable[tuple[str, str]]) -> str:
    """Return a coloured box of the class `kind`. Each paragraph has a lead, or none, and a text."""
    body = (f"<p>{tag('b', f'{lead}. ') if lead else ''}{escape(text)}</p>" for lead, text in paragraphs)
    return f'<div class="{kind}">{tag("strong", title)}{"".join(body)}</div>'


def images(pieces: Iterable[tuple[bytes, int]], description: str) -> str:
    """Return PNGs, each with its width in pixels, side by side as far as the screen has room."""
    tags = (
        f'<img alt="{escape(description)}" width="{width}" '
        f'src="data:image/png;base64,{b64encode(png).decode()}">'
        for png, width in pieces
    )
    return f"<div>{''.join(tags)}</div>"


def page(title: str, pieces: Iterable[str]) -> str:
    """Return a whole document, which loads nothing and runs nothing."""
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f'<meta name="viewport" content="width=device-width">{tag("title", title)}'
        f"<style>{_PAGE}</style></head><body>\n" + "\n".join(pieces) + "\n</body></html>\n"
    )


def text_table(rows: Mapping[str, str]) -> str:
    width = max(14, *map(len, rows))
    lines = (f"{name:<{width}} {text}".replace("\n", "\n" + " " * (width + 1)) for name, text in rows.items())
    return "\n".join(lines)
