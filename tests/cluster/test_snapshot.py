import pytest

from extender.cluster.snapshot import read_snapshot
from extender.model.errors import InvalidInputError


def test_a_folder_is_read_in_order_without_hidden_or_foreign_files(tmp_path):
    files = {
        "b.YML": "kind: B",
        "a.json": '{"kind": "A"}',
        "c/d.yaml": "kind: D",
        ".git/e.yaml": "kind: Hidden",
        "README.md": "not: [yaml",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert [each["kind"] for each in read_snapshot(tmp_path)] == ["A", "B", "D"]
    assert read_snapshot(tmp_path / "b.YML") == [{"kind": "B"}]


def test_errors_name_the_path(tmp_path):
    with pytest.raises(InvalidInputError, match=r"holds no \.yaml"):
        read_snapshot(tmp_path)
    with pytest.raises(InvalidInputError, match=r"cannot read .*typo\.yaml: No such file"):
        read_snapshot(tmp_path / "typo.yaml")
    (tmp_path / "bad.yaml").touch()
    with pytest.raises(InvalidInputError, match=r"bad\.yaml is empty"):
        read_snapshot(tmp_path)
    (tmp_path / "bad.yaml").write_text("a: 1\na: 2")
    with pytest.raises(InvalidInputError, match=r"bad\.yaml, line 2"):
        read_snapshot(tmp_path)
