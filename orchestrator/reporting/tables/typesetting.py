"""Formats tables as Markdown and LaTeX, escaping markup in user-supplied names."""

import re
from collections.abc import Sequence

from orchestrator.reporting.tables.paper import PaperTable

LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # A preceding `\\` would parse these as its arguments.
)


def format_markdown_table(table: PaperTable) -> str:
    lines = [
        _escape_markdown(table.caption),
        "",
        _format_markdown_row(table.headings),
        "|" + " --- |" * len(table.headings),
        *map(_format_markdown_row, table.rows),
    ]
    return "\n".join(lines) + "\n"


def format_latex_table(table: PaperTable) -> str:
    header = _format_latex_row(table.headings)
    lines = [
        r"% Requires the booktabs and longtable packages.",
        rf"\begin{{longtable}}{{{'l' * len(table.headings)}}}",
        rf"\caption{{{_escape_latex(table.caption)}}} \\",
        *(r"\toprule", header, r"\midrule\endfirsthead"),
        *(r"\toprule", header, r"\midrule\endhead"),
        *map(_format_latex_row, table.rows),
        *(r"\bottomrule", r"\end{longtable}"),
    ]
    return "\n".join(lines) + "\n"


def format_latex_document(tables: Sequence[PaperTable]) -> str:
    lines = [
        r"\documentclass{article}",
        r"\usepackage[a4paper,landscape,margin=15mm]{geometry}",
        r"\usepackage{booktabs,longtable}",
        r"\setlength{\LTcapwidth}{\textwidth}",
        r"\begin{document}\small",
        *(rf"\input{{{table.name}.tex}}" for table in tables),
        r"\end{document}",
    ]
    return "\n".join(lines) + "\n"


def _format_markdown_row(values: Sequence[str]) -> str:
    return f"| {' | '.join(map(_escape_markdown, values))} |"


def _format_latex_row(values: Sequence[str]) -> str:
    return " & ".join(map(_escape_latex, values)) + r" \\"


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))


def _escape_latex(text: str) -> str:
    return " ".join(text.split()).translate(LATEX_ESCAPES)
