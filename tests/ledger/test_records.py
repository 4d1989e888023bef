import pytest

from tests.manifests import pod, record, runtime_with


@pytest.mark.parametrize("version", ["", "0", "7", "007", "123456789", "9" * 5000, "٣", "1_0", " 1", "a1"])
def test_a_version_comes_back_as_it_was_written(version):
    manifest = pod("p")
    manifest["metadata"]["resourceVersion"] = version
    assert record(runtime_with().core.ledger, manifest).version == version
