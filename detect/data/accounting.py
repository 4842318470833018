"""Accounting for the files under a data root that were not used."""

from detect.data.formats.unread import unread_format
from detect.data.layout import looks_like_labels
from detect.data.sources import SourceReader
from detect.utils.images import IMAGE_SUFFIXES, OTHER_IMAGE_SUFFIXES
from detect.utils.paths import split_suffix, stem_of

_LABEL_SUFFIXES = (".xml", ".txt", ".json", ".csv")


def account_for_files(reader: SourceReader) -> list[str]:
    """Count each image and label file that `reader` has neither used nor counted.

    Returns the remaining files, which hold neither: descriptions, lists of names, notes, scripts and the like.
    """
    findings = reader.findings
    left_out = reader.labels_left_out()
    findings.count("outside_splits", (str(pair.label) for pair in left_out))
    explained = reader.used | {pair.image for pair in left_out}
    counted = findings.counted_files()
    files = reader.tree.files(findings.root)
    stems = {stem_of(path) for path in files if split_suffix(path)[1] in IMAGE_SUFFIXES}

    others = []
    for path in files:
        if path in explained or findings.relative(path) in counted:
            continue
        suffix = split_suffix(path)[1]
        if suffix in IMAGE_SUFFIXES:
            findings.count("unused_image", [path])
        elif suffix in OTHER_IMAGE_SUFFIXES:
            findings.count("unsupported_image", [path])
        elif suffix in _LABEL_SUFFIXES and (looks_like_labels(path, stems) or unread_format(path)):
            findings.count("unused_label", [path])
        else:
            others.append(findings.relative(path))
    return others
