import json

import numpy as np
import pytest
from PIL import Image

from detect.data.dataset import load_dataset
from tools.bench.baselines.run import measure
from tools.bench.race import main, search


def test_finished_trials_are_read_back_and_the_lowest_loss_picks_the_rate(tmp_path):
    losses = {0.001: 3, 0.003: 2, 0.01: 2.5, 0.03: float("inf")}
    trials = {f"search_1min_lr{lr}": {"loss": loss} for lr, loss in losses.items()}
    run = {"lr": 0.003, "weights": 4e6, "images": 1234}
    trials["race_5min_lr0.003"] = run | {"minutes": 5.0, "map": 0.1, "ap75": 0.0}
    trials["race_20min_lr0.003"] = run | {"minutes": 20.04, "map": 0.456, "ap75": 0.2}
    for name, result in trials.items():
        (tmp_path / f"ssdlite_{name}").mkdir()
        (tmp_path / f"ssdlite_{name}/trial.json").write_text(json.dumps(result))
    main([str(tmp_path / "absent"), "--out", str(tmp_path), "--only", "ssdlite"])
    assert (tmp_path / "table.md").read_text().endswith("| 4.0M | 0.003 | 20.0 | 1,234 | 45.6 | 20.0 |\n")
    assert Image.open(tmp_path / "race.png").width > 500


@pytest.mark.parametrize("best", [3e-5, 1e-3, 0.1])
def test_the_search_widens_until_its_best_is_inside_it(best):
    losses = search(lambda lr: abs(np.log(lr / best)), first_rate=1e-3)
    assert min(losses) < best < max(losses) and losses[best] == 0


def test_a_search_that_runs_out_of_rates_says_so():
    with pytest.raises(SystemExit, match="at the end"):
        search(lambda lr: lr, first_rate=1e-3)


def test_a_baseline_that_returns_the_truth_scores_one(shapes):
    truth = load_dataset(shapes).train
    rows = {truth.path(index): truth.rows(index) for index in range(len(truth))}

    def predict(paths):
        return [
            (truth.boxes[rows[path]], np.ones(len(truth.boxes))[rows[path]], truth.labels[rows[path]]) for path in paths
        ]

    assert measure(predict, truth)["map"] == pytest.approx(1)
    assert measure(lambda paths: predict(paths)[::-1], truth)["map"] < 0.5
