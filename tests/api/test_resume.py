"""Runs that are killed, stopped, starved of disk or moved end just as one that is left alone."""

import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import detect
from detect.engine.replicas import Replicas
from detect.engine.step import TrainStep
from detect.errors import DetectError
from detect.runs.checkpoint import Checkpoint

pytestmark = pytest.mark.skipif(os.name == "nt", reason="uses POSIX signals and limits")

EPOCHS = 8
DETECT = [sys.executable, "-m", "detect", "train"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]


@pytest.fixture(scope="module")
def keys(tiny):
    return {**tiny, "train.epochs": EPOCHS}


@pytest.fixture(scope="module")
def alone(keys, tmp_path_factory):
    return detect.train(None, {**keys, "output": tmp_path_factory.mktemp("alone")}).output


@pytest.fixture
def start():
    """Starts commands in their own process groups, with as many threads as the run in this process has."""
    processes = []

    def start(command, keys=None, threads=None, **options):
        words = [f"{key}={value}" for key, value in (keys or {}).items()]
        threads = str(threads or torch.get_num_threads())
        options |= {"env": {**os.environ, "OMP_NUM_THREADS": threads}, "cwd": Path(detect.__file__).parents[1]}
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        processes.append(subprocess.Popen([*map(str, command), *words], start_new_session=True, **output, **options))
        return processes[-1]

    yield start
    for process in processes:
        if group_is_alive(process):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        process.stdout.close()


def group_is_alive(process):
    try:
        os.killpg(process.pid, 0)
    except ProcessLookupError:
        return False
    return True


def read_until(process, word):
    seen = []
    for line in process.stdout:
        seen.append(line)
        if word in line:
            return
    pytest.fail(f"it ended without printing {word!r}:\n{''.join(seen)}")


def history(folder):
    timings = ("time", "minutes", "images_per_second", "loader_wait")
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return [{key: value for key, value in json.loads(line).items() if key not in timings} for line in lines]


def assert_same_run(folder, alone):
    for name in ("last.pt", "best.pt"):
        ours, expected = (Checkpoint.load(run / name).model for run in (folder, alone))
        assert all(torch.equal(ours[key], expected[key]) for key in expected)
    assert history(folder) == history(alone)
    assert len(history(folder)) == EPOCHS


def state(folder):
    return Checkpoint.load(folder / "last.pt").training["state"]


def interrupt(monkeypatch, keys, after):
    """Train here, with a Ctrl-C during step number `after`."""
    step, calls = TrainStep.__call__, iter(range(1, 10**6))

    def stepping(*args):
        if next(calls) == after:
            signal.raise_signal(signal.SIGINT)
        return step(*args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="detect train --resume"):
        patch.setattr(TrainStep, "__call__", stepping)
        detect.train(None, keys)


def test_killed_at_random_moments(keys, alone, tmp_path, start):
    moments = random.Random(0)
    # Saving at every step makes it likely that a kill lands inside a write.
    process = start(DETECT, {**keys, "output": tmp_path, "train.save_minutes": 0, "data.workers": 1})
    for word in ("Training in", "epoch", "epoch"):
        read_until(process, word)
        time.sleep(moments.uniform(0, 0.15))
        process.kill()  # its worker lives on for a while, and must not keep the lock
        assert process.wait() == -signal.SIGKILL
        process = start([*DETECT, "--resume", tmp_path])
    output, _ = process.communicate()
    assert process.returncode == 0, output
    assert "Resuming at step" in output
    assert_same_run(tmp_path, alone)


def test_a_full_disk(keys, alone, tmp_path, monkeypatch, start):
    import resource

    interrupt(monkeypatch, {**keys, "output": tmp_path}, after=9)
    saved = (tmp_path / "last.pt").read_bytes()
    limit = (len(saved) // 2,) * 2
    process = start(
        [*DETECT, "--resume", tmp_path], preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    )
    output, _ = process.communicate()
    assert process.returncode == 2, output
    assert "Could not write" in output and "--resume" in output and "Traceback" not in output
    assert (tmp_path / "last.pt").read_bytes() == saved
    assert not list(tmp_path.glob(".*partial"))
    assert_same_run(detect.resume(tmp_path).output, alone)


def test_sigterm_saves_and_leaves_no_workers_and_a_live_run_keeps_its_folder(keys, alone, tmp_path, start):
    process = start(DETECT, {**keys, "output": tmp_path, "data.workers": 2})
    read_until(process, "epoch")
    process.send_signal(signal.SIGSTOP)
    with pytest.raises(DetectError, match="Another run is writing"):
        detect.resume(tmp_path)
    os.killpg(process.pid, signal.SIGTERM)  # to the workers too, as a cluster sends it
    process.send_signal(signal.SIGCONT)
    output, _ = process.communicate()
    assert process.returncode == 128 + signal.SIGTERM, output
    assert f"detect train --resume {tmp_path}" in output
    assert not group_is_alive(process)
    assert_same_run(detect.resume(tmp_path, {"data.workers": 0}).output, alone)


@pytest.mark.parametrize("after", [1, 12, 6 * EPOCHS])
def test_after_the_run_and_the_data_have_moved(keys, alone, tmp_path, monkeypatch, after):
    root = shutil.copytree(keys["data.root"], tmp_path / "data")
    interrupt(monkeypatch, {**keys, "data.root": root, "output": tmp_path / "run"}, after)
    assert state(tmp_path / "run")["step"] == after
    folder, root = (tmp_path / "run").rename(tmp_path / "moved run"), root.rename(tmp_path / "moved data")
    with pytest.raises(DetectError, match="data.root"):
        detect.resume(folder)
    assert_same_run(detect.resume(folder, {"data.root": root}).output, alone)


def test_a_run_on_crops_resumes_exactly_and_scores_as_eval_does(keys, tmp_path, monkeypatch):
    keys = {**keys, "data.image_size": 128, "augment.crop": 96, "train.start_scale": 0.5}
    alone = detect.train(None, {**keys, "output": tmp_path / "alone"})
    interrupt(monkeypatch, {**keys, "output": tmp_path / "run"}, after=15)
    assert_same_run(detect.resume(tmp_path / "run").output, alone.output)
    assert detect.evaluate(alone.output / "last.pt").map == pytest.approx(alone.map, abs=1e-6) and alone.map > 0.05


def test_a_run_of_two_replicas_resumes_exactly(keys, tmp_path, monkeypatch, two_threads):
    keys, counts, share = {**keys, "train.freeze_norm": True, "train.lr": 1e-3}, set(), Replicas.map
    monkeypatch.setattr(Replicas, "map", lambda self, *args: (counts.add(len(self)), share(self, *args))[1])
    alone = detect.train(None, {**keys, "output": tmp_path / "alone"})
    interrupt(monkeypatch, {**keys, "output": tmp_path / "run"}, after=15)
    assert_same_run(detect.resume(tmp_path / "run").output, alone.output)
    assert counts == {2}


def test_killed_before_the_first_save_or_after_the_last(alone, tmp_path):
    shutil.copy(alone / "config.yaml", tmp_path)
    assert_same_run(detect.resume(tmp_path).output, alone)
    results = (tmp_path / "results.json").read_text()
    (tmp_path / "results.json").unlink()
    (tmp_path / "metrics.jsonl").write_text('{"epoch": 1, "st')
    assert_same_run(detect.resume(tmp_path).output, alone)
    assert (tmp_path / "results.json").read_text() == results


def test_a_finished_run_is_left_as_it_is(alone):
    before = {path: path.stat().st_mtime_ns for path in alone.iterdir()}
    assert detect.resume(alone).map == history(alone)[-1]["map"]
    assert {path: path.stat().st_mtime_ns for path in alone.iterdir()} == before


def test_changed_classes_and_settings_are_refused(keys, tmp_path, monkeypatch):
    root = shutil.copytree(keys["data.root"], tmp_path / "data")
    interrupt(monkeypatch, {**keys, "data.root": root, "output": tmp_path / "run"}, after=2)
    with pytest.raises(DetectError, match="train.lr cannot change"):
        detect.resume(tmp_path / "run", {"train.lr": 1})
    for path in root.glob("Annotations/*.xml"):
        path.write_text(path.read_text().replace("square", "box"))
    with pytest.raises(DetectError, match=re.escape("new: ['box'], gone: ['square']")):
        detect.resume(tmp_path / "run")


def test_a_timed_run_resumes_with_the_time_that_it_had_left(keys, tmp_path, monkeypatch):
    clock, step = [0.0], TrainStep.__call__

    def ten_seconds(*args):
        clock[0] += 10
        return step(*args)

    monkeypatch.setattr(TrainStep, "__call__", ten_seconds)
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    interrupt(monkeypatch, {**keys, "train.minutes": 2.5, "output": tmp_path}, after=8)
    clock[0] += 1000
    assert detect.resume(tmp_path).results["train_minutes"] == 2.5
    assert [row["step"] for row in history(tmp_path)] == [6, 12, 15]


def test_two_processes_resume_one_and_score_as_eval_does(keys, tmp_path, monkeypatch, start):
    interrupt(monkeypatch, {**keys, "output": tmp_path}, after=9)
    launch = [*TORCHRUN, "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    process = start([*launch, *DETECT[1:], "--resume", tmp_path], threads=1)
    output, _ = process.communicate()
    assert process.returncode == 0, output
    assert "2 processes" in output and output.count("The results are in") == 1
    assert [row["epoch"] for row in history(tmp_path)] == list(range(1, EPOCHS + 1))
    score = json.loads((tmp_path / "results.json").read_text())["map"]
    assert detect.evaluate(tmp_path / "last.pt", {"device": "cpu"}).map == score > 0


def test_two_nodes_stop_together_and_one_process_goes_on(keys, tmp_path, start):
    launch = [*TORCHRUN, "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    keys = {**keys, "output": tmp_path, "train.epochs": 20}
    nodes = [start([*launch, f"--node-rank={rank}", *DETECT[1:]], keys, threads=1) for rank in (0, 1)]
    read_until(nodes[0], "epoch")
    nodes[1].terminate()  # not the node that saves
    read_until(nodes[0], "Stopped and saved")
    for node in nodes:
        node.communicate()
    assert state(tmp_path)["results"] is None
    assert detect.resume(tmp_path).map > 0
    assert [row["epoch"] for row in history(tmp_path)] == list(range(1, 21))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.mark.parametrize("name", ["last.pt", "copy.pt"])
@pytest.mark.parametrize("crowded", [False, True])
def test_a_lone_checkpoint_resumes_and_replaces_nothing(keys, alone, tmp_path, monkeypatch, name, crowded):
    interrupt(monkeypatch, {**keys, "output": tmp_path / "run"}, after=6 * EPOCHS - 2)
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    shutil.move(tmp_path / "run/last.pt", name)
    if crowded:
        Path("config.yaml").write_text("mine")
    output = detect.resume(name).output
    assert (output == Path()) == (name == "last.pt" and not crowded)
    assert_same_run(output, alone)
    assert (output / "report.html").exists() and (not crowded or Path("config.yaml").read_text() == "mine")


def test_a_run_killed_just_before_its_report_gets_one(alone, tmp_path):
    folder = shutil.copytree(alone, tmp_path / "run", ignore=shutil.ignore_patterns("report.html"))
    detect.resume(folder)
    assert "data:image" in (folder / "report.html").read_text(encoding="utf-8")
