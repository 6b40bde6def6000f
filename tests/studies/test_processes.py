import re
from pathlib import Path

from tests.studies.helpers import rows_of, write_plan
from tests.training.helpers import finish
from tests.training.test_processes import torchrun


def test_a_fault_of_all_processes_fails_its_arm_and_a_lack_of_memory_in_one_stops_all(tmp_path, data):
    arms = {"bad": {"optimizer": "none"}, "large": {"batch_size": 8}, "later": None}
    plan, out = write_plan(tmp_path / "plan.yaml", arms), tmp_path / "study"
    worker = Path(__file__).with_name("out_of_memory_worker.py")
    output = finish(*torchrun(1, "--nproc-per-node", 2, worker, "study", plan, "--out", out), status=1)
    assert re.search(r"process 1 cannot go on. large/data.seed0 failed: cpu\S* ran out of memory", output), output
    assert [row["status"] for row in rows_of(out / "table.csv")] == ["failed", "not run", "not run"]
    assert not (out / "runs/later").exists()
