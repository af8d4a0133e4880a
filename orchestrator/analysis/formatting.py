"""Formats numbers and intervals for display. None and NaN become empty strings."""

import math


def format_value(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float() if math.isnan(value):
            return ""
        case float():
            return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        case _:
            return str(value)


def format_percent(fraction: float) -> str:
    return "" if math.isnan(fraction) else f"{100 * fraction:.1f}"


def format_mean_std(mean: float, std: float) -> str:
    return " ± ".join(filter(None, (format_percent(mean), format_percent(std))))


def format_interval(interval: tuple[float, float]) -> str:
    """Format `interval` in percent, clipped to ±100, the range of scores and their differences."""
    if math.isnan(interval[0]):
        return ""
    return " to ".join(format_percent(max(min(bound, 1), -1)) for bound in interval)
