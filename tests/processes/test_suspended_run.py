import time

import pytest

from kit import wait_until
from scripts import SCRIPTED, WAITS, scripted, suspended


@pytest.mark.slow
def test_the_time_for_which_a_run_is_suspended_is_not_the_toolchains(project):
    scripted(project, f"{WAITS}; sleep 0.3")
    started = project.start("check", project.model("m"), *project.data(), SCRIPTED, "--timeout=3")
    wait_until((project.root / "begun").exists)
    with suspended(started):
        time.sleep(3.5)
        project.write("go", "")
    run = project.finish(started)

    assert (run.code, run.only["attempts"]) == (0, ["pass"]), run.text
