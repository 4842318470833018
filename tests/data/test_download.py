import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from detect.data import download
from detect.errors import DetectError

SOURCES = ["VOC2007/ImageSets/Main/trainval.txt", "VOC2007/ImageSets/Main/test.txt"]


def archive(split):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name in (f"ImageSets/Main/{split}.txt", f"Annotations/{split}.xml"):
            member = tarfile.TarInfo(f"VOCdevkit/VOC2007/{name}")
            member.size = len(split)
            tar.addfile(member, io.BytesIO(split.encode()))
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        content = archive(self.path[1:-4])
        self.send_response(503 if self.server.fault == "down" else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write({"cut": content[:2048], "changed": content[::-1]}.get(self.server.fault, content))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.fault = [], None
        listing = {
            key: {
                "url": f"http://127.0.0.1:{server.server_port}/{split}.tar",
                "filename": f"{split}.tar",
                "md5": hashlib.md5(archive(split)).hexdigest(),
            }
            for key, split in {"2007": "trainval", "2007-test": "test"}.items()
        }
        assert all(entry.keys() <= download.DATASET_YEAR_DICT[key].keys() for key, entry in listing.items())
        monkeypatch.setattr(download, "DATASET_YEAR_DICT", listing)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_downloads_once_and_keeps_the_users_files(server, tmp_path):
    root = tmp_path / "data/VOCdevkit"
    mine = root / "VOC2007/Annotations/test.xml"
    mine.parent.mkdir(parents=True)
    mine.write_text("corrected")
    for _ in range(2):
        download.download_voc(root, SOURCES)
    assert server.asked == ["/trainval.tar", "/test.tar"]
    assert [(root / source).read_text() for source in SOURCES] == ["trainval", "test"]
    assert mine.read_text() == "corrected"


@pytest.mark.parametrize("fault", ["cut", "changed", "down"])
def test_a_failed_download_leaves_nothing_and_says_what_to_get(server, tmp_path, fault):
    server.fault = fault
    with pytest.raises(DetectError) as caught:
        download.download_voc(tmp_path / "VOCdevkit", SOURCES)
    assert all(word in str(caught.value) for word in ("/trainval.tar", "/test.tar", f"put them in {tmp_path}"))
    assert list(tmp_path.iterdir()) == []
    server.fault = None
    download.download_voc(tmp_path / "VOCdevkit", SOURCES)
    assert (tmp_path / "VOCdevkit" / SOURCES[1]).exists()


def test_archives_brought_by_hand_are_checked_and_used(server, tmp_path):
    (tmp_path / "trainval.tar").write_bytes(archive("trainval"))
    (tmp_path / "test.tar").write_bytes(archive("test")[:2048])
    with pytest.raises(DetectError, match="test.tar is incomplete"):
        download.download_voc(tmp_path / "VOCdevkit", SOURCES)
    assert [(tmp_path / "VOCdevkit" / source).exists() for source in SOURCES] == [True, False]
    assert server.asked == []


def test_unpacking_needs_no_extraction_filter_and_stays_in_its_folder(tmp_path, monkeypatch):
    monkeypatch.delattr(tarfile.TarFile, "extractall")  # Before Python 3.11.4 it takes no `filter`.
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name in ("VOCdevkit/VOC2007/a.txt", "VOCdevkit/../../escaped.txt"):
            tar.addfile(tarfile.TarInfo(name), io.BytesIO())
    download._unpack(tmp_path / "a.tar", tmp_path / "data/VOCdevkit")
    assert list(tmp_path.rglob("*.txt")) == [tmp_path / "data/VOCdevkit/VOC2007/a.txt"]
