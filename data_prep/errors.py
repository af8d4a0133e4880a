"""The exception for invalid user input, and the formatting of its messages."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

MAX_LISTED_ITEMS = 20


class InputError(Exception):
    """Invalid input. The message names the file or key and the correction.

    The CLI prints it without a traceback.
    """


@contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Prefix the message of any `InputError` with `location`, a file path or a key path."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}: {error}") from error


def format_suggestion(name: str, choices: Iterable[str]) -> str:
    """Return a sentence with the choice closest to `name`, or with all choices if none is close."""
    choices_by_folded_name = {choice.casefold(): choice for choice in choices}
    if matches := get_close_matches(name.casefold(), choices_by_folded_name, n=1):
        return f"Did you mean {choices_by_folded_name[matches[0]]!r}?"
    names = sorted(choices_by_folded_name.values())
    return f"Choose from: {', '.join(names[:MAX_LISTED_ITEMS])}{_format_omitted_count(names)}."


def format_item_list(items: Sequence[str]) -> str:
    """Return up to `MAX_LISTED_ITEMS` items on indented lines, and the count of the others."""
    lines = "".join(f"\n  {item}" for item in items[:MAX_LISTED_ITEMS])
    return lines + _format_omitted_count(items)


def _format_omitted_count(items: Sequence[str]) -> str:
    omitted_count = len(items) - MAX_LISTED_ITEMS
    return f" and {omitted_count:,} more" if omitted_count > 0 else ""
