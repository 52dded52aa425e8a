"""Face regions and keywords of an XMP packet, with a record of those that Mien wrote."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from lxml import etree

from mien.errors import MienError
from mien.geometry.boxes import compute_iou
from mien.metadata import rdf
from mien.metadata.rdf import Element
from mien.metadata.regions import FaceRegion, ImageGeometry
from mien.types import Box

MAX_REGIONS = 2000
_MWG_REGIONS = ("mwg-rs:Regions", "mwg-rs:RegionList")
_MICROSOFT_REGIONS = ("MP:RegionInfo", "MPRI:Regions")
_KEYWORDS = "dc:subject"
_HIERARCHY_SEPARATORS = {"lr:hierarchicalSubject": "|", "digiKam:TagsList": "/"}
_MIEN_REGIONS = "mien:Regions"
_MIEN_KEYWORDS = "mien:AddedNames"
# Earlier releases used this name, but Immich lets a property called Keywords, in any namespace, replace IPTC's.
_LEGACY_MIEN_KEYWORDS = "mien:Keywords"
_PEOPLE_KEYWORD = "People"
_DATE_PROPERTY_PATTERN = re.compile("Date|GPSTimeStamp")
_MIN_UNMOVED_IOU = 0.8  # a program that rewrites a region rounds it to pixels


class _RegionEntry(NamedTuple):
    region: FaceRegion
    element: Element
    is_from_mien: bool


class XmpPacket:
    """An XMP packet.

    Mien lists the tags that it wrote in separate properties, because other programs drop unknown fields of a region.
    A region that the user has since renamed or moved no longer counts as Mien's.

    Args:
        root: the document's root element.
        label: names the document in errors.
    """

    def __init__(self, root: Element, label: str) -> None:
        self._root = root
        self._rdf_root = rdf.get_rdf_root(root, label)
        for field_path in (_MWG_REGIONS, _MICROSOFT_REGIONS, (_MIEN_REGIONS,)):
            if len(rdf.find_items(self._rdf_root, *field_path)) > MAX_REGIONS:
                raise MienError(f"{label} has over {MAX_REGIONS} regions; check that it is the right file.")

    @classmethod
    def from_sidecar(cls, path: Path) -> Self:
        """Read the sidecar at `path`."""
        return cls(rdf.read_xml(path), str(path))

    @classmethod
    def from_embedded(cls, image_path: Path, xmp: bytes) -> Self:
        """Parse the `xmp` embedded in `image_path`. Empty bytes give an empty packet."""
        label = f"The XMP in {image_path}"
        return cls(rdf.parse_xml(xmp, label) if xmp else rdf.create_document(), label)

    def to_bytes(self) -> bytes:
        """Serialize the packet as UTF-8."""
        return bytes(etree.tostring(self._root.getroottree(), encoding="utf-8", pretty_print=True))

    @property
    def has_mien_tags(self) -> bool:
        """Whether Mien wrote any region or keyword."""
        return self._is_version_1 or bool(self._get_texts(_MIEN_REGIONS) or self._get_added_keywords())

    @property
    def is_empty(self) -> bool:
        """Whether the packet has no properties."""
        return len(self._rdf_root) == 0

    @property
    def comparison_key(self) -> tuple[object, ...]:
        """A value that is equal for packets that tag the same faces and people, in any order."""
        regions = {(entry.region.name, entry.is_from_mien) for entry in self._iterate_entries(_MWG_REGIONS)}
        array_names = (_MIEN_REGIONS, _MIEN_KEYWORDS, _LEGACY_MIEN_KEYWORDS, _KEYWORDS)
        return regions, *(set(self._get_texts(name)) for name in array_names)

    def find_text(self, name: str) -> str | None:
        """Return the value of the simple property `name`, such as "xmp:CreateDate", or None."""
        return rdf.find_text(self._rdf_root, name)

    def get_external_regions(self, geometry: ImageGeometry) -> list[list[FaceRegion]]:
        """Return other programs' regions, one list per format. Return none if `geometry` shows a later crop."""
        dimensions = rdf.find_field(self._rdf_root, _MWG_REGIONS[0], "mwg-rs:AppliedToDimensions")
        size = rdf.parse_floats((rdf.find_text(dimensions, f"stDim:{side}") for side in "wh"), 2)
        if size and min(size) > 0 and not geometry.has_aspect_ratio(*size):
            return []
        region_lists = []
        for field_path in (_MWG_REGIONS, _MICROSOFT_REGIONS):
            region_lists.append([entry.region for entry in self._iterate_entries(field_path) if not entry.is_from_mien])
        return region_lists

    def remove_mien_tags(self, retained_names: Collection[str] = ()) -> None:
        """Remove the regions and keywords that Mien wrote, except those of `retained_names`."""
        self.remove_mien_regions(retained_names)
        self.remove_mien_keywords(retained_names)

    def remove_mien_regions(self, retained_names: Collection[str] = ()) -> None:
        """Remove the regions that Mien wrote, except those of `retained_names`."""
        entries = [*self._iterate_entries(_MWG_REGIONS), *self._iterate_entries(_MICROSOFT_REGIONS)]
        own_entries = [entry for entry in entries if entry.is_from_mien]
        region_elements = [entry.element for entry in own_entries if entry.region.name not in retained_names]
        for element in region_elements:
            rdf.remove_element(element)
        if region_elements and not rdf.find_items(self._rdf_root, *_MWG_REGIONS):
            rdf.remove_element(rdf.find_field(self._rdf_root, _MWG_REGIONS[0]))
        for record in rdf.find_items(self._rdf_root, _MIEN_REGIONS):
            if (record.text or "").split(",", 4)[-1] not in retained_names:
                rdf.remove_element(record)
        if self._is_version_1 and len(region_elements) == len(own_entries):
            del self._root.attrib[rdf.qualify_name("x:xmptk")]

    def remove_mien_keywords(self, retained_names: Collection[str] = ()) -> None:
        """Remove the keywords that Mien wrote, except `retained_names`.

        Mien's hierarchical keyword is People|NAME, or NAME once another program has imported the flat one. Any other,
        such as Places|Italy|Florence, is the user's, and so is the flat keyword that mirrors it.
        """
        added_names = self._get_added_keywords()
        for name in added_names.difference(retained_names):
            is_mirrored = False
            for hierarchy, separator in _HIERARCHY_SEPARATORS.items():
                for item in rdf.find_items(self._rdf_root, hierarchy):
                    if item.text in (name, f"{_PEOPLE_KEYWORD}{separator}{name}"):
                        rdf.remove_element(item)
                    elif name in (item.text or "").split(separator):
                        is_mirrored = True
            for item in rdf.find_items(self._rdf_root, _KEYWORDS):
                if item.text == name and not is_mirrored:
                    rdf.remove_element(item)
        for property_name in (_MIEN_KEYWORDS, _LEGACY_MIEN_KEYWORDS):
            rdf.remove_element(rdf.find_field(self._rdf_root, property_name))
        self._extend_array(_MIEN_KEYWORDS, sorted(added_names.intersection(retained_names)))

    def remove_exif_overrides(self, *, include_dates: bool) -> None:
        """Remove the TIFF properties, such as the orientation, and with `include_dates` all dates.

        Immich prefers a sidecar's orientation to the image's, and ignores all of the image's dates and its time zone
        if the sidecar has any date.
        """

        def is_override(tag: str) -> bool:
            name = etree.QName(tag)
            is_date = include_dates and bool(_DATE_PROPERTY_PATTERN.search(name.localname))
            return is_date or name.namespace == rdf.NAMESPACES["tiff"]

        for description in self._rdf_root.findall(rdf.qualify_name("rdf:Description")):
            for attribute in list(filter(is_override, description.attrib)):
                del description.attrib[attribute]
            for element in description.findall("*"):
                if is_override(element.tag):
                    description.remove(element)
            if not rdf.has_content(description):
                self._rdf_root.remove(description)

    def add_regions(self, regions: Sequence[FaceRegion], geometry: ImageGeometry) -> None:
        """Add `regions` in the Metadata Working Group format, for an image of `geometry`."""
        if not regions:
            return
        array = rdf.find_array(self._rdf_root, *_MWG_REGIONS)
        if array is None:
            struct = rdf.set_property(self._rdf_root, _MWG_REGIONS[0], {"rdf:parseType": "Resource"})
            width, height = geometry.stored_size
            dimensions = {"stDim:w": f"{width:.0f}", "stDim:h": f"{height:.0f}", "stDim:unit": "pixel"}
            rdf.append_child(struct, "mwg-rs:AppliedToDimensions", dimensions)
            array = rdf.append_child(rdf.append_child(struct, _MWG_REGIONS[1]), "rdf:Bag")
        records = []
        for box, name in regions:
            fields = {"mwg-rs:Type": "Face"} | ({"mwg-rs:Name": name} if name else {})
            values = (box.x0 + box.x1) / 2, (box.y0 + box.y1) / 2, box.width, box.height
            area = {f"stArea:{key}": f"{value:.5f}" for key, value in zip("xywh", values, strict=True)}
            struct = rdf.append_child(rdf.append_child(array, "rdf:li"), "rdf:Description", fields)
            rdf.append_child(struct, "mwg-rs:Area", area | {"stArea:unit": "normalized"})
            records.append(",".join([*(f"{edge:.5f}" for edge in box), name or ""]))
        # digiKam stops reading at the first unnamed region.
        array[:] = sorted(array, key=lambda item: isinstance(item.tag, str) and not rdf.find_text(item, "mwg-rs:Name"))
        self._extend_array(_MIEN_REGIONS, records)

    def add_keywords(self, names: Iterable[str]) -> None:
        """Add `names` as keywords. No hierarchy is created, because digiKam would then ignore the flat keywords."""
        new_names = sorted(set(names) - self._get_keyword_leaves())
        for hierarchy, separator in _HIERARCHY_SEPARATORS.items():
            if rdf.find_items(self._rdf_root, hierarchy):
                keywords = [f"{_PEOPLE_KEYWORD}{separator}{name}" for name in new_names if separator not in name]
                self._extend_array(hierarchy, keywords)
        self._extend_array(_KEYWORDS, new_names)
        self._extend_array(_MIEN_KEYWORDS, sorted(set(new_names) - self._get_added_keywords()))

    @property
    def _is_version_1(self) -> bool:
        """Whether Mien 0.1.0 wrote the whole file. Any program that edits the file replaces this attribute."""
        return bool(self._root.get(rdf.qualify_name("x:xmptk")) == "Mien")

    def _iterate_entries(self, field_path: tuple[str, str]) -> Iterator[_RegionEntry]:
        """Yield the face regions at `field_path`, each with whether Mien wrote it."""
        mien_boxes: dict[str, list[list[float]]] = {}
        for record in self._get_texts(_MIEN_REGIONS):
            *edges, name = record.split(",", 4)
            if box := rdf.parse_floats(edges, 4):
                mien_boxes.setdefault(name, []).append(box)
        parse_region = _parse_mwg_region if field_path == _MWG_REGIONS else _parse_microsoft_region
        for element in rdf.find_items(self._rdf_root, *field_path):
            if region := parse_region(element):
                same_name_boxes = np.array(mien_boxes.get(region.name or "", [])).reshape(-1, 4)
                is_recorded = bool((compute_iou(np.array([region.box]), same_name_boxes) >= _MIN_UNMOVED_IOU).any())
                yield _RegionEntry(region, element, is_recorded or self._is_version_1)

    def _get_keyword_leaves(self) -> set[str]:
        """Return the flat keywords, and the last component of each hierarchical one."""
        leaves = set(self._get_texts(_KEYWORDS))
        for hierarchy, separator in _HIERARCHY_SEPARATORS.items():
            leaves.update(text.split(separator)[-1] for text in self._get_texts(hierarchy))
        return leaves

    def _get_added_keywords(self) -> set[str]:
        """Return the names that Mien has added as keywords."""
        return {*self._get_texts(_MIEN_KEYWORDS), *self._get_texts(_LEGACY_MIEN_KEYWORDS)}

    def _get_texts(self, name: str) -> list[str]:
        """Return the items of the array property `name`."""
        return [item.text or "" for item in rdf.find_items(self._rdf_root, name)]

    def _extend_array(self, name: str, texts: Sequence[str]) -> None:
        """Append `texts` to the array property `name`, creating it if necessary."""
        if texts and rdf.find_array(self._rdf_root, name) is None:
            scalar = rdf.find_text(self._rdf_root, name)  # some programs write a single keyword without an array
            for description in self._rdf_root.iterfind(rdf.qualify_name("rdf:Description")):
                description.attrib.pop(rdf.qualify_name(name), None)
            rdf.append_child(rdf.set_property(self._rdf_root, name), "rdf:Bag")
            texts = [scalar, *texts] if scalar else texts
        for text in texts:
            rdf.append_child(rdf.find_array(self._rdf_root, name), "rdf:li", text=text)


def _parse_mwg_region(item: Element) -> FaceRegion | None:
    """Parse `item` as a Metadata Working Group region. Return None unless it is a valid face region."""
    area = rdf.find_field(item, "mwg-rs:Area")
    values = rdf.parse_floats((rdf.find_text(area, f"stArea:{key}") for key in "xywh"), 4)
    if not values or rdf.find_text(item, "mwg-rs:Type") != "Face":
        return None
    x, y, width, height = values
    box = Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return FaceRegion(box, rdf.find_text(item, "mwg-rs:Name"))


def _parse_microsoft_region(item: Element) -> FaceRegion | None:
    """Parse `item` as a Microsoft region. A name without a rectangle is skipped: its face may be undetected."""
    values = rdf.parse_floats((rdf.find_text(item, "MPReg:Rectangle") or "").split(","), 4)
    if not values:
        return None
    x, y, width, height = values
    return FaceRegion(Box(x, y, x + width, y + height), rdf.find_text(item, "MPReg:PersonDisplayName"))
