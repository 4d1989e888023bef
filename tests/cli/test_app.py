import msgspec
import pytest

from extender.apps.messages import StopResult
from extender.cli.app import _complete

SERVER = "the shared server in namespace shared: stop with `server` set to stop it too"


@pytest.mark.parametrize(
    ("fields", "complete"),
    [
        ({"notStopped": ["in other words"], "complete": True}, True),
        ({"notStopped": [SERVER], "complete": False}, False),
        # An older server has no `complete`.
        ({"notStopped": [SERVER]}, True),
        ({"notStopped": ["Pod/bare: no workload that fastfit can scale owns it", SERVER]}, False),
    ],
)
def test_a_stop_is_judged_by_its_field_when_the_server_sends_one(fields, complete):
    result = msgspec.convert({"state": "Stopped", "stopped": []} | fields, StopResult)
    assert _complete(result) is complete
