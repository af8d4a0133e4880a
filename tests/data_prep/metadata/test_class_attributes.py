import pytest

from data_prep.errors import InputError
from data_prep.metadata.class_attributes import read_attribute_table, select_class_attributes


def test_read_attributes_accepts_a_title_row_semicolons_and_decimal_commas(tmp_path):
    path = tmp_path / "traits.csv"
    path.write_text("Traits\n\nsize;Class;dark;note\n0,5;a b;1;ok\n2;C;0;\n")
    assert select_class_attributes(read_attribute_table(path), ["c", "A_b"]) == ((0, 1), (1, 0.25))
    with pytest.raises(InputError, match="no row for 'd'"):
        select_class_attributes(read_attribute_table(path), ["d"])
