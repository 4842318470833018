import numpy as np
import pytest
from PIL import Image

from detect.data.dataset import load_dataset
from detect.utils.files import write_json
from tools.bench.baselines.run import measure
from tools.bench.race import main, search


def test_finished_trials_are_read_back_and_the_best_peer_goes_on_at_its_best_rate(tmp_path):
    scores = {
        "effdet": {(5, 0.001): 0.1, (5, 0.003): 0.25, (5, 0.01): 0.2},
        "ssdlite": {(5, 0.001): 0.1, (5, 0.003): 0.2, (5, 0.01): 0.3, (5, 0.03): 0.0, (20, 0.01): 0.456},
    }
    for name, runs in scores.items():
        for (minutes, lr), score in runs.items():
            result = {"lr": lr, "weights": 4e6, "images": 1234, "minutes": minutes + 0.04, "map": score, "ap75": 0.2}
            write_json(tmp_path / f"{name}_{minutes}min_lr{lr}/trial.json", result)
    main([str(tmp_path / "absent"), "--out", str(tmp_path), "--finalists", "1", "--only", *scores])
    tables = (tmp_path / "table.md").read_text()
    assert "| 4.0M | 0.003 | 5.0 | 1,234 | 25.0 | 20.0 |\n" in tables
    assert "| 4.0M | 0.01 | 5.0 | 1,234 | 30.0 | 20.0 |\n" in tables
    assert "| 4.0M | 0.01 | 20.0 | 1,234 | 45.6 | 20.0 |\n" in tables
    assert tables.endswith("| torchvision SSDlite | 10.0 | 20.0 | 30.0 | 0.0 |\n")
    assert Image.open(tmp_path / "race.png").width > 500


@pytest.mark.parametrize("best", [3e-5, 1e-3, 0.1])
def test_the_search_widens_until_its_best_is_inside_it(best):
    scores = search(lambda lr: -abs(np.log(lr / best)), first_rate=1e-3)
    assert min(scores) < best < max(scores) and scores[best] == 0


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
