from hypothesis import given
from hypothesis import strategies as st

from tdamci_bids.bids.entities import encode_file_name, get_natural_sort_key

TEXT = st.text("=+%'\"\t\n,/.é1aN<", min_size=1, max_size=8)


@given(TEXT)
def test_encode_file_name_gives_one_visible_path_component(text):
    assert "/" not in encode_file_name(text)
    assert not encode_file_name(text).startswith(".")


@given(st.sets(TEXT))
def test_encode_file_name_keeps_texts_distinct(texts):
    assert len(set(map(encode_file_name, texts))) == len(texts)


def test_get_natural_sort_key_orders_numbers_by_value():
    actual = sorted(["ses-M10", "ses-M2", "ses-baseline"], key=get_natural_sort_key)
    assert actual == ["ses-baseline", "ses-M2", "ses-M10"]
