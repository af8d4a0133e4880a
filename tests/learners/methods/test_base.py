import pytest
from pydantic import computed_field, create_model

from data_prep.errors import InputError
from learners.methods.base import METHODS, RESERVED_KEYS, Method
from learners.plugins import load_plugins


@pytest.mark.filterwarnings("ignore:Field name .* shadows an attribute")
@pytest.mark.parametrize("key", sorted(RESERVED_KEYS))
def test_method_subclass_is_rejected_when_a_field_has_a_reserved_name(key):
    with pytest.raises(InputError, match=f"Custom defines keys that are reserved .*'{key}'"):
        create_model("Custom", __base__=Method, **{key: (int, 1)})


def test_method_subclass_is_rejected_when_a_computed_field_has_a_reserved_name():
    with pytest.raises(InputError, match="'weights'"):

        class Custom(Method):
            @computed_field
            def weights(self) -> str:
                return "uniform"


def test_load_plugins_names_the_file_and_the_reserved_key(tmp_path):
    path = tmp_path / "weighted.py"
    path.write_text(
        "from learners.methods import METHODS, Method\n"
        "@METHODS.register('weighted')\n"
        "class Weighted(Method):\n"
        "    weights: str = 'uniform'\n"
    )
    try:
        with pytest.raises(InputError, match=r"weighted\.py.*'weights'\. Rename"):
            load_plugins([path])
        assert "weighted" not in METHODS.entries
    finally:
        load_plugins([])
