"""Reading an XML file safely."""

from pathlib import Path
from typing import Any

from lxml import etree

from detect.utils.limits import read_bytes

_PARSER = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)


def parse_xml(path: str | Path, limit: int) -> Any:
    """The root element, with no namespaces in its tags. Raises ValueError if it is malformed or over `limit` bytes."""
    data = read_bytes(path, limit)
    if b"<!ENTITY" in data.replace(b"\0", b""):  # Without its zero bytes, UTF-16 markup reads as ASCII.
        raise ValueError("it declares XML entities, which are never expanded. Remove the DOCTYPE.")
    try:
        root = etree.fromstring(data.lstrip(), _PARSER)
    except etree.XMLSyntaxError as error:
        raise ValueError(f"malformed XML ({error.msg}).") from None
    if root.tag.startswith("{"):
        for element in root.iter(etree.Element):
            element.tag = element.tag.rpartition("}")[2]
    return root
