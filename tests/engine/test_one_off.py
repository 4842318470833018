import pytest

from detect.engine.one_off import OneOffTime


@pytest.mark.parametrize(
    ("steps", "caching", "expected"),
    [
        ([], [], 0),
        ([1, 1.5, 2, 3], [0, 0, 0, 0], 0),  # the images grow
        ([90, 1, 1, 21, 1], [0, 0, 0, 0, 0], 109),
        ([11, 11, 11, 1], [10, 20, 30, 30], 30),
        ([1, 11, 1, 1], [0, 10, 10, 10], 10),  # a step that caches is not also a stall
    ],
)
def test_only_stalls_and_caching_are_one_off(steps, caching, expected):
    time = OneOffTime()
    for seconds, so_far in zip(steps, caching, strict=True):
        time.note_step(seconds, so_far)
    assert time.seconds == pytest.approx(expected)
