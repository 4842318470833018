import numpy as np
from matplotlib.ft2font import FT2Font

from detect.utils import drawing
from detect.utils.drawing import colour, draw_boxes, font_file

BLANK = np.zeros((120, 160, 3), np.uint8)


def test_the_outline_is_where_the_box_is_and_the_input_is_unchanged():
    drawn = np.asarray(draw_boxes(BLANK, [[20, 40, 90, 100]], [""], [3]))
    rows, columns = np.nonzero(drawn.any(axis=2))
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (20, 40, 90, 100)
    assert tuple(drawn[40, 20]) == colour(3)
    assert not BLANK.any()
    assert not np.asarray(draw_boxes(BLANK, [], [], [])).any()


def test_letters_are_told_apart_even_at_the_edge():
    texts = ["кот", "пёс", "<b>é", "$x$", "a\nb"]
    pictures = {draw_boxes(BLANK, [[155, -9, 900, 50]], [text], [0]).tobytes() for text in texts}
    assert len(pictures) == len(texts)


def test_a_system_font_supplies_letters_that_the_default_lacks(monkeypatch):
    default = font_file("cat")
    other = default.replace("DejaVuSans.ttf", "STIXGeneral.ttf")
    letter = max(FT2Font(other).get_charmap().keys() - FT2Font(default).get_charmap().keys())
    monkeypatch.setattr(drawing, "_system_fonts", lambda: ["absent.ttf", other])
    assert font_file(chr(letter)) == other


def test_colours_differ():
    assert len({colour(index) for index in range(80)}) == 80
