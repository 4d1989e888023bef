import re

import pytest

from extender.apps.render.service_group import ServiceGroup
from extender.model.decoding import convert
from extender.model.errors import InvalidInputError
from extender.settings import Settings


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ({"gpu": {"nodePolicy": "pack"}}, "`$.gpu.nodePolicy`; use one of 'bestfit', 'binpack', "),
        ({"render": {"tolerations": [{"operator": "In"}]}}, "use one of 'Equal', 'Exists'"),
        ({"gpu": {"resources": {"count": "gpu"}}}, "such as nvidia.com/gpu - at `$.gpu.resources.count`"),
        ({"apps": {"owners": {"a.b": {"cpu": "lots"}}}}, "Expected an amount such as 2, 500m or 5Gi"),
        ({"apps": {"prometheus": {"url": "prometheus:9090"}}}, "Expected a URL such as"),
        ({"gpu": {"node_policy": "spread"}}, "`$.gpu`; did you mean nodePolicy?"),
        ({"schedulername": "x"}, "did you mean schedulerName?"),
        ({"preemption": {"on": True}}, "; use enabled"),
    ],
)
def test_a_wrong_setting_comes_with_its_fix(given, advice):
    with pytest.raises(InvalidInputError, match=re.escape(advice)):
        convert(given, Settings, "settings")


def test_a_wrong_key_of_a_map_comes_with_its_fix():
    group = {"name": "db", "services": [{"name": "db-0", "image": "postgres", "env": {"1 a": "b"}}]}
    with pytest.raises(InvalidInputError, match="a variable name such as LOG_LEVEL - at `key` in"):
        convert(group, ServiceGroup, "group")
