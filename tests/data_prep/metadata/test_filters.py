import pytest

from data_prep.datasets.dataset import prepare_dataset
from data_prep.errors import InputError
from data_prep.readers.phantom import Phantom


def prepare_filtered_dataset(**where):
    return prepare_dataset(Phantom(image_size=32, patients=420, where=where))


def test_where_selects_rows_that_satisfy_all_conditions(phantom):
    dataset = prepare_filtered_dataset(View="pa", age={"min": 50})
    expected_mask = (phantom.table["view"] == "PA") & (phantom.table["age"] >= 50)
    assert list(dataset.table["age"]) == list(phantom.table["age"][expected_mask])
    assert sum(exclusion.images for exclusion in dataset.exclusions[3:]) == (~expected_mask).sum()
    assert set(prepare_filtered_dataset(age=[40, 41]).table["age"]) == {40, 41}


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"veiw": "PA"}, "Did you mean 'view'"),
        ({"patient": "1"}, "no metadata column 'patient'"),
        ({"view": "PAA"}, "Did you mean 'PA'"),
        ({"view": {"min": 1}}, "'view' contains text"),
        ({"age": {"min": 200}}, "no image is left"),
    ],
)
def test_where_rejects_invalid_or_unsatisfiable_condition(where, message):
    with pytest.raises(InputError, match=message):
        prepare_filtered_dataset(**where)
