"""`gc` frees what nothing needs, and nothing else."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from clusters.rig import MEAN, until, write_toml
from voxlex import RunError, runner
from voxlex_catalog import pulse
from voxlex_catalog.runs import RunLog


def files(ws):
    return {entry.path for entry in ws.storage.walk("results")}


def freed(ws):
    return sum(item.sort == "results" for item in ws.gc(delete=True).items)


def test_it_shows_first_and_deletes_only_when_told(run, toy, cli):
    run(toy, "scaled.factor=3")
    ws = run(toy)
    before = files(ws)
    shown = cli("gc", "--json")
    assert "would free" in cli("gc")
    assert files(ws) == before
    assert cli("gc", "--delete", "--json")["items"] == shown["items"]
    assert [item["sort"] for item in shown["items"]] == ["run records"] + ["results"] * 4
    assert "nothing to free" in cli("gc")
    assert len(ws.query("select * from units")) == ws.verify().results == 7
    assert run(toy).last.reused == 7
    assert run(toy, "scaled.factor=3").last.computed == 4


def test_a_named_run_is_kept_while_it_has_its_name(run, toy):
    run(toy).name("paper")
    ws = run(toy, "scaled.factor=3")
    assert freed(ws) == 0
    assert ws.table("paper:mean")["mean"].item() == pytest.approx(MEAN)
    ws.name("", run="paper")
    assert freed(ws) == 4


def test_a_step_that_was_dropped_keeps_what_it_came_from(run, toy):
    run(toy)
    del toy["mean"]
    ws = run(toy, "scaled.factor=3")
    assert freed(ws) == 0
    assert ws.results("mean").one().input("numbers")[0].read("value")[0] == 2


def test_studies_that_share_step_names_are_all_kept(toy, ws, client):
    for name, factor in (("first", 2), ("second", 3)):
        study = {"name": name, "steps": toy}
        ws.run(study, client=client, overrides=[f"scaled.factor={factor}"], progress=False)
    assert freed(ws) == 0


def test_a_study_file_of_the_same_name_is_another_study_unless_it_is_a_copy(run, toy, tmp_path):
    def study(folder):
        (tmp_path / folder).mkdir()
        return write_toml(tmp_path / folder / "study.toml", toy)

    run(study("first"))
    assert freed(run(study("copy"), "scaled.factor=3")) == 4
    (tmp_path / "09.txt").write_text("1 1\n")
    assert freed(run(study("other"), f"read.files={tmp_path}/09.txt")) == 0


@pytest.mark.parametrize("lost", [False, True])
def test_a_damaged_plan_does_not_cost_its_results(run, toy, cli, lost):
    ws = run(toy)
    plan = f"runs/{ws.last.run_id}/plan.json"
    ws.storage.remove(plan) if lost else ws.storage.replace(plan, b"{")
    assert "`voxlex verify`" in cli("gc", "--delete", status=1)
    assert not ws.verify().ok
    assert "Run its study again" in cli("gc", "--delete", status=1)
    assert run(toy).last.reused == 7
    assert [item.sort for item in ws.gc(delete=True).items] == ["set aside by verify"]


def test_a_failed_run_does_not_cost_the_last_whole_results(run, toy, ws, tmp_path):
    first = run(toy).last.run_id
    (tmp_path / "data/02.txt").write_text("1 x\n")
    with pytest.raises(RunError):
        run(toy)
    assert freed(ws) == 0
    assert ws.table(f"{first}:mean").n.item() == 3


def test_the_users_own_files_are_never_touched(run, toy, ws, tmp_path):
    names = "results/final.tsv results/01/figure.png drafts/paper.docx runs/20240101-notes/log "
    names += "names/subjects.txt damaged/sub-07.nii upkeep/todo checksums.json"
    own = [Path(ws.storage.url, name) for name in names.split()]
    for file in own:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"\xffmine")
    (link := Path(ws.storage.url, "drafts", f"{'a' * 32}-{'b' * 8}")).symlink_to(tmp_path / "data")
    run(toy, "scaled.factor=3")
    run(toy)
    assert ws.verify().ok
    assert freed(ws) == 4
    assert not link.is_symlink()
    assert len(list((tmp_path / "data").iterdir())) == 3
    assert {file.read_bytes() for file in own} == {b"\xffmine"}


def test_a_run_in_progress_keeps_its_inputs_and_drafts(run, toy, gated, gate, ws, rig, tmp_path):
    process = rig.voxlex("run", gated)
    gate.wait()
    (log,) = RunLog.all(ws.storage)
    draft = f"drafts/{log.plan()['steps'][1]['units'][0]['key']}-00000000"
    ws.storage.write(f"{draft}/chunk", b"1")
    # A later run makes the first the latest of nothing.
    (tmp_path / "other").mkdir()
    (tmp_path / "other/01.txt").write_text("1 1\n")
    (other := tmp_path / "other/gate").mkdir()
    (other / "open").touch()
    run(gated, f"read.files={tmp_path}/other/*.txt", f"held.folder={other}")
    found = ws.gc(delete=True)
    assert (found.kept[log.id], found.items) == ("in progress", [])
    rig.kill(process)
    assert {log.folder, draft} <= {item.path for item in ws.gc(delete=True).items}


def test_a_run_that_was_planning_meanwhile_plans_again(run, toy, ws, monkeypatch):
    run(toy)
    run(toy, "scaled.factor=3")
    record_run, swept = runner.record_run, []

    def after_gc(*args):
        swept.append(swept or freed(ws))
        return record_run(*args)

    monkeypatch.setattr(runner, "record_run", after_gc)
    assert run(toy).last.computed == swept[0] == 4
    assert ws.table("mean")["mean"].item() == pytest.approx(MEAN)
    assert ws.verify().ok


def test_a_run_waits_while_results_are_removed(run, toy, ws, monkeypatch):
    run(toy)
    looked, listen = threading.Semaphore(0), pulse.listen
    with ThreadPoolExecutor(1) as pool:
        with pulse.upkeep(ws.storage):
            monkeypatch.setattr(pulse, "listen", lambda *args: looked.release() or listen(*args))
            waiting = pool.submit(run, toy)
            for _ in range(2):
                until(lambda: looked.acquire(blocking=False))
            assert len(RunLog.all(ws.storage)) == 1
        assert waiting.result().last.reused == 7
