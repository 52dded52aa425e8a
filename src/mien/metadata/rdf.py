"""Parse untrusted XML, and access XMP properties in any of their RDF serializations."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lxml import etree

from mien.errors import MienError

MAX_METADATA_BYTES = 10_000_000
NAMESPACES = {
    "x": "adobe:ns:meta/",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "mwg-rs": "http://www.metadataworkinggroup.com/schemas/regions/",
    "stArea": "http://ns.adobe.com/xmp/sType/Area#",
    "stDim": "http://ns.adobe.com/xap/1.0/sType/Dimensions#",
    "MP": "http://ns.microsoft.com/photo/1.2/",
    "MPRI": "http://ns.microsoft.com/photo/1.2/t/RegionInfo#",
    "MPReg": "http://ns.microsoft.com/photo/1.2/t/Region#",
    "mien": "urn:mien:tags:1/",
}

type Element = Any  # lxml has no type annotations


def read_xml(path: Path) -> Element:
    """Return the root element of the XML file at `path`."""
    try:
        with path.open("rb") as file:
            return parse_xml(file.read(MAX_METADATA_BYTES + 1), str(path))
    except OSError as error:
        raise MienError(f"{path} cannot be opened ({error.strerror}); check its permissions.") from error


def parse_xml(content: bytes, label: str) -> Element:
    """Parse `content` without expanding entities or loading external resources. `label` names it in errors."""
    if len(content) > MAX_METADATA_BYTES:
        raise MienError(f"{label} is over {MAX_METADATA_BYTES // 10**6} MB; check that it is the right file.")
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_blank_text=True)
    try:
        root = etree.fromstring(content.lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise MienError(f"{label} is not well-formed XML ({error.msg}); have its program write it again.") from error
    if root.getroottree().docinfo.doctype:
        raise MienError(f"{label} has a DOCTYPE, which metadata must not have; check that it is the right file.")
    return root


def parse_floats(texts: Iterable[str | None], expected_count: int) -> list[float] | None:
    """Convert `texts` to floats. Return None unless there are exactly `expected_count`, all finite."""
    try:
        values = [float(text or "") for text in texts]
    except ValueError:
        return None
    return values if len(values) == expected_count and all(map(math.isfinite, values)) else None


def qualify_name(name: str) -> str:
    """Convert `name` from "prefix:local" to lxml's "{namespace}local"."""
    prefix, local_name = name.split(":")
    return f"{{{NAMESPACES[prefix]}}}{local_name}"


def create_document() -> Element:
    """Return the root element of an empty XMP document."""
    root = etree.Element(qualify_name("x:xmpmeta"), nsmap={"x": NAMESPACES["x"]})
    append_child(root, "rdf:RDF")
    return root


def get_rdf_root(root: Element, label: str) -> Element:
    """Return the rdf:RDF element under `root`. `label` names the document in errors."""
    rdf_root = next(root.iter(qualify_name("rdf:RDF")), None)
    if rdf_root is None:
        raise MienError(f"{label} is not XMP: it has no rdf:RDF element; check that it is the right file.")
    return rdf_root


def find_field(struct: Element, *names: str) -> Element:
    """Return the element at the nested field path `names` of `struct`, or None."""
    for name in names:
        if struct is not None:
            struct = next(iter(struct.xpath(f"{name} | rdf:Description/{name}", namespaces=NAMESPACES)), None)
    return struct


def find_text(struct: Element, name: str) -> str | None:
    """Return the simple field `name` of `struct`, whether it is serialized as an attribute or an element."""
    if struct is None:
        return None
    query = f"(. | rdf:Description)/@{name} | (. | rdf:Description)/{name}/text()"
    matches = struct.xpath(query, namespaces=NAMESPACES)
    return str(matches[0]).strip() if matches else None


def find_array(struct: Element, *names: str) -> Element:
    """Return the rdf:Bag or rdf:Seq at the field path `names` of `struct`, or None."""
    field = find_field(struct, *names)
    return None if field is None else next(iter(field.xpath("rdf:Bag | rdf:Seq", namespaces=NAMESPACES)), None)


def find_items(struct: Element, *names: str) -> list[Element]:
    """Return the rdf:li elements of the array at the field path `names` of `struct`."""
    array = find_array(struct, *names)
    return [] if array is None else list(array.iterfind(qualify_name("rdf:li")))


def append_child(
    parent: Element, name: str, attributes: dict[str, str] | None = None, text: str | None = None
) -> Element:
    """Append an element `name` with `attributes` and `text` to `parent`, declaring only namespaces not in scope."""
    attributes = attributes or {}
    prefixes = sorted({key.partition(":")[0] for key in (name, *attributes)})
    undeclared = {prefix: NAMESPACES[prefix] for prefix in prefixes if NAMESPACES[prefix] not in parent.nsmap.values()}
    qualified_attributes = {qualify_name(key): value for key, value in attributes.items()}
    child = etree.SubElement(parent, qualify_name(name), qualified_attributes, undeclared)
    child.text = text
    return child


def set_property(rdf_root: Element, name: str, attributes: dict[str, str] | None = None) -> Element:
    """Add the property `name` with `attributes` to `rdf_root`, replacing an existing one."""
    remove_element(find_field(rdf_root, name))
    description = rdf_root.find(qualify_name("rdf:Description"))
    if description is None:
        description = append_child(rdf_root, "rdf:Description", {"rdf:about": ""})
    return append_child(description, name, attributes)


def remove_element(element: Element) -> None:
    """Remove `element`, and any ancestors that become empty."""
    while element is not None and element.tag != qualify_name("rdf:RDF"):
        parent = element.getparent()
        parent.remove(element)
        element = None if has_content(parent) else parent


def has_content(element: Element) -> bool:
    """Return True if `element` has a child, or an attribute that is not RDF syntax."""
    return len(element) > 0 or any(not key.startswith(qualify_name("rdf:")) for key in element.attrib)
