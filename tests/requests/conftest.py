import pytest

# Where the formats' own drivers disagree.
DISAGREEMENTS = ("onnx-a-pin-inside-", "samediff-another-shape", "samediff-a-dynamic-size", "sizes-that-do-not-fit")


def pytest_collection_modifyitems(items):
    for item in items:
        if any(case in item.name for case in DISAGREEMENTS):
            item.add_marker(pytest.mark.xfail(reason="the drivers disagree"))
