"""What a front end receives: progress bars and widgets, as the messages of a real kernel."""

import pytest
from jupyter_client.manager import start_new_kernel
from notebook_runs import WIDGET, own_kernel

SETUP = """
import time, tokexp
from tokexp.util import progress
progress._DELAY = 0.01

def work(title, steps, total):
    with progress.progress(title, " tokens", range(9), total=total, mininterval=0) as bar:
        for step in bar:
            time.sleep(0.02)
            if step == steps:
                return
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with own_kernel(tmp_path_factory.mktemp("kernel"), progress_bars=True) as name:
        manager, client = start_new_kernel(startup_timeout=300, kernel_name=name)

    def run(code, attended=True):
        messages = []
        client.execute_interactive(code, allow_stdin=attended, output_hook=messages.append, timeout=300)
        kinds = ("display_data", "update_display_data", "execute_result", "stream")
        return [(each["msg_type"], each["content"]) for each in messages if each["msg_type"] in kinds]

    run(SETUP)
    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.mark.parametrize(
    "code", ["work('<a>', 3, 9)", "work('<a>', 8, 2)", "work('<a>', 3, None); work('b', 3, 9)"]
)
def test_bars_share_one_output_that_ends_empty(run, code):
    kinds, contents = zip(*run(code), strict=True)
    assert kinds == ("display_data", *["update_display_data"] * (len(kinds) - 1))
    assert "&lt;a&gt; <progress" in contents[0]["data"]["text/html"]
    assert not any(contents[-1]["data"].values())


def test_an_error_takes_the_bar_away_too(run):
    messages = run(
        "with progress.progress('a', '', range(9), mininterval=0) as bar:\n"
        "    for step in bar: time.sleep(0.02); 1 / (3 - step)"
    )
    assert any(messages[0][1]["data"].values()) and not any(messages[-1][1]["data"].values())


def test_quick_work_shows_nothing(run):
    assert run("work('a', 0, 9)") == []


@pytest.mark.parametrize("attended", [True, False])
def test_a_widget_appears_only_for_a_person_and_always_with_its_plain_view(run, attended):
    *_, (_, content) = run("tokexp.display.merge_stepper(tokexp.examples.toy([('a', 'b')]), 'ab')", attended)
    assert (WIDGET in content["data"]) == attended
    assert "merge 1" in content["data"]["text/html"] and "merge 1" in content["data"]["text/plain"]
