"""Renders `index.html`, a self-contained page with embedded figures."""

import base64
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from orchestrator.reporting.figures.render import RenderedFigure
from orchestrator.reporting.tables.paper import PaperTable
from orchestrator.tracking.records import BiasDomain

MAX_TABLE_ROWS = 300


@dataclass(frozen=True)
class Section:
    """The report content of one experiment. `page.html` reads these fields by name."""

    name: str
    headline: list[str]
    warnings: list[str]
    bias_items: dict[BiasDomain, list[str]]
    tables: list[PaperTable]
    figures: list[RenderedFigure]


def render_page(sweep_name: str, sections: list[Section]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        trim_blocks=True,
        undefined=StrictUndefined,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = environment.get_template("page.html")
    return template.render(sweep_name=sweep_name, sections=sections, max_rows=MAX_TABLE_ROWS)
