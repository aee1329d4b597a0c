"""Orders the Python tests for a parallel run."""

import pytest


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Starts the heavy files first, so that none is left running alone at the end."""
    items.sort(key=lambda item: item.get_closest_marker("heavy") is None)
