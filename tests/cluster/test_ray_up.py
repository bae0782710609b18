import subprocess
import sys

import pytest

from tests.cluster.drill import CHECKOUT


@pytest.mark.full
def test_ray_up_deploy_lose_two_hosts_and_ray_down(tmp_path):
    drill = [sys.executable, "-m", "tests.cluster.drill", tmp_path]
    subprocess.run(drill, cwd=CHECKOUT, check=True, timeout=900)
