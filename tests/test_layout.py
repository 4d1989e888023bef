"""What import-linter cannot see."""

import re
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "extender"


def test_only_the_ledger_and_placement_read_the_books():
    readers = {
        path.relative_to(SOURCE).parts[0]
        for path in SOURCE.rglob("*.py")
        if re.search(r"\.books\b|\.overlay\(", path.read_text())
    }
    assert readers == {"ledger", "placement"}
