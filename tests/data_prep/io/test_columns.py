import pandas as pd
import pytest

from data_prep.errors import InputError
from data_prep.io.columns import parse_dates, parse_metadata


def test_parse_metadata_accepts_spreadsheet_number_formats_and_error_values():
    values = pd.Series(["7,5", "\N{FULLWIDTH DIGIT SEVEN}", "\N{MINUS SIGN}1", "#DIV/0!", "#N/A"])
    assert parse_metadata(values).fillna(0).tolist() == [7.5, 7, -1, 0, 0]


@pytest.mark.parametrize(
    ("values", "day_first", "expected_month"),
    [
        (["01/02/2020"], True, 2),
        (["01/02/2020"], False, 1),
        (["01/02/2020", "13/02/2020"], None, 2),
        (["01/02/2020", "02/13/2020"], None, 1),
        (["03/03/2020"], None, 3),
    ],
)
def test_parse_dates_resolves_field_order_from_argument_or_values(
    values, day_first, expected_month
):
    assert parse_dates(pd.Series(values), day_first=day_first)[0].month == expected_month


@pytest.mark.parametrize(
    ("values", "day_first", "message"),
    [
        (["13/02/2020", "02/13/2020"], None, "day-first and month-first dates are mixed"),
        (["13/02/2020"], False, "is false, but the dates are day-first"),
        (["02/13/2020"], True, "is true, but the dates are month-first"),
    ],
)
def test_parse_dates_rejects_inconsistent_field_order(values, day_first, message):
    with pytest.raises(InputError, match=message):
        parse_dates(pd.Series(values), day_first=day_first)
