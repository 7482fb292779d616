"""Three hosts on one machine."""

import pytest
from launching import TESTS
from namespaces import cluster

pytestmark = pytest.mark.cluster


def test_a_whole_host_frozen_or_rate_limited(tmp_path):
    with cluster(tmp_path, [3, 3, 3]) as (switch, _, launch):
        assert launch(f"{TESTS}/programs/hosts.py {switch.name}").stdout == "done\n"
