import os

import pytest


@pytest.fixture(scope="module", autouse=True)
def _no_settings_from_the_shell():
    with pytest.MonkeyPatch.context() as patch:
        for name in [each for each in os.environ if each.startswith("FASTFIT_")]:
            patch.delenv(name)
        yield
