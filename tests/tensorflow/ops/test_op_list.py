from tools import list_ops


def test_the_page_is_current():
    assert list_ops.PAGE.read_text("utf-8") == list_ops.page(), "run: python -m tools.list_ops"
