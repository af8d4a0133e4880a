"""Parses table columns of strings as categories, numbers and dates."""

import re
import unicodedata

import pandas as pd

from data_prep.errors import InputError

MISSING_VALUES = ("", "na", "n/a", "nan", "null", "none", "-", "?", "unknown")
SPREADSHEET_ERROR_PATTERN = r"#[A-Z/0]+[!?A]"
DAY_MONTH_PATTERN = r"^(\d\d?)[./-] ?(\d\d?)[./-] ?(?:\d\d|\d{4})(?!\d)"
"""Captures the day and the month, in either order, of a date that ends with the year."""


def canonicalize_values(values: pd.Series) -> pd.Series:
    """Map values that differ only in case, whitespace or a trailing .0 to the most frequent one."""
    counts = values.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    canonical_by_key: dict[str, str] = {}
    replacements = {}
    for value in counts.index:
        text = re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(value.split()))
        text = unicodedata.normalize("NFC", text)
        key = unicodedata.normalize("NFKC", text).casefold()
        replacements[value] = canonical_by_key.setdefault(key, text)
    return values.map(replacements)


def parse_numbers(values: pd.Series) -> pd.Series:
    """Parse numbers, accepting decimal commas, U+2212 and full-width digits. Other text is NaN."""
    normalized = values.str.normalize("NFKC").str.replace(",", ".")
    return pd.to_numeric(normalized.str.replace("\N{MINUS SIGN}", "-"), errors="coerce")


def is_missing(values: pd.Series) -> pd.Series:
    is_placeholder = values.str.casefold().isin(MISSING_VALUES)
    return is_placeholder | values.str.fullmatch(SPREADSHEET_ERROR_PATTERN)


def parse_metadata(values: pd.Series) -> pd.Series:
    """Return numbers if all non-missing values are numeric, and canonical strings otherwise.

    Zero-padded codes such as 007 are not numeric.
    """
    masked_values = values.mask(is_missing(values))
    numbers = parse_numbers(masked_values)
    if numbers.notna().equals(masked_values.notna()) and not values.str.match(r"0\d").any():
        return numbers
    return canonicalize_values(masked_values.dropna()).reindex(values.index)


def parse_dates(values: pd.Series, *, day_first: bool | None) -> pd.Series:
    """Parse dates in mixed formats, ignoring the time of day and the time zone.

    Args:
        values: Strings, indexed by line number.
        day_first: Whether 01/02/2024 is in February. None infers it from the entire column.
    """
    day_month_fields = values.str.extract(DAY_MONTH_PATTERN).dropna().astype(int)
    is_day_first = _resolve_day_first(values, day_month_fields, day_first)
    has_year_last = values.index.isin(day_month_fields.index)
    dates = pd.Series(pd.NaT, values.index, "datetime64[s]")
    for row_mask, dayfirst in ((has_year_last, is_day_first), (~has_year_last, False)):
        date_strings = values[row_mask].str.replace(r"[T ]+\d\d?:\d\d.*", "", regex=True)
        dates[row_mask] = pd.to_datetime(
            date_strings, format="mixed", dayfirst=dayfirst, errors="coerce"
        )
    if (is_invalid := dates.isna()).any():
        raise InputError(
            f"line {is_invalid.idxmax()}: {values[is_invalid].iloc[0]!r} is not a valid date. "
            "Use the format YYYY-MM-DD."
        )
    return dates


def _resolve_day_first(
    values: pd.Series, day_month_fields: pd.DataFrame, day_first: bool | None
) -> bool:
    """Return the field order that both `day_first` and the fields greater than 12 imply."""
    has_day_first = bool((day_month_fields[0] > 12).any())
    has_month_first = bool((day_month_fields[1] > 12).any())
    if has_day_first and has_month_first:
        raise InputError("day-first and month-first dates are mixed. Use the format YYYY-MM-DD.")
    if has_day_first or has_month_first:
        if day_first not in (None, has_day_first):
            raise InputError(
                f"`split.day_first` is {str(day_first).lower()}, but the dates are "
                f"{'day' if has_day_first else 'month'}-first. Change or remove the key."
            )
        return has_day_first
    is_ambiguous = day_month_fields[0] != day_month_fields[1]
    if day_first is None and is_ambiguous.any():
        line_number = is_ambiguous.idxmax()
        raise InputError(
            f"line {line_number}: the order of day and month in {values[line_number]!r} is "
            "ambiguous. Set `split.day_first` to true or false."
        )
    return bool(day_first)
