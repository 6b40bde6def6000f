"""Several workers share one study's folder."""

import re
import socket

import pytest
from filelock import SoftFileLease

import visionmlp
from tests.studies.helpers import rows_of, write_plan
from visionmlp import UserError
from visionmlp.studies import folder, running


@pytest.fixture(autouse=True)
def short_claims(monkeypatch, no_plots):
    for module in (folder, running):
        monkeypatch.setattr(module, "CLAIM_SECONDS", 0.5)
    monkeypatch.setattr(running, "_SECONDS_BETWEEN_LOOKS", 0.1)
    monkeypatch.setattr(running, "describe_cost", lambda *_: "")


@pytest.fixture
def meanwhile(monkeypatch):
    """Has another worker act once the first has claimed its first run. Gives the names of the runs that are trained."""
    train, trained = running.run_training, []

    def start(action):
        def after_the_other(run, *arguments, **keywords):
            trained.append(run.folder.path.parent.name)
            if len(trained) == 1:
                action()
            train(run, *arguments, **keywords)

        monkeypatch.setattr(running, "run_training", after_the_other)
        return trained

    return start


def test_each_run_is_trained_once_and_the_last_worker_completes_the_table(tmp_path, data, meanwhile):
    arms = {"first": None, "second": {"lr": 0.1}, "child": {"init_from": "first"}}
    plan, out, others = write_plan(tmp_path / "plan.yaml", arms), tmp_path / "study", []
    trained = meanwhile(lambda: others.append(visionmlp.study(plan, out)))
    visionmlp.study(plan, out)
    assert trained == ["first", "second", "child"]
    assert ([row["status"] for row in others[0].rows()], others[0].failures) == (["not run", "done", "not run"], {})
    assert [row["status"] for row in rows_of(out / "table.csv")] == ["done"] * 3


def test_a_claimed_run_binds_other_workers_and_stays_on_record(tmp_path, data, meanwhile):
    plan, out = write_plan(tmp_path / "plan.yaml", {"one": None, "two": {"lr": 0.1}}), tmp_path / "study"

    def others():
        with pytest.raises(UserError, match="epochs was 1 and is now 2"):
            visionmlp.study(plan, out, epochs=2)
        visionmlp.study(plan, out, arms=["one"], seeds=[1])

    meanwhile(others)
    assert visionmlp.study(plan, out).failures == {}
    with pytest.raises(UserError, match=r"two/data\.seed0: epochs was 1"):
        visionmlp.study(plan, out, arms=["two"], epochs=2)


def test_the_run_of_a_worker_that_died_on_another_machine_becomes_free(tmp_path, data):
    plan, out = write_plan(tmp_path / "plan.yaml", {"one": None}), tmp_path / "study"
    claim = out / ".claims/one.data.seed0"
    with SoftFileLease(claim, lease_duration=0.5):
        owner = claim.read_text("utf-8")
    elsewhere = re.sub(re.escape(socket.gethostname()), "elsewhere", owner, flags=re.IGNORECASE)
    assert elsewhere != owner
    claim.write_text(elsewhere, "utf-8")
    assert [row["status"] for row in visionmlp.study(plan, out).rows()] == ["done"]
    assert not claim.exists()
