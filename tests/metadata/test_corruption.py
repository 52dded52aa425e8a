"""Reading corrupt metadata never raises, and writing either succeeds or leaves the file unchanged."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mien import MienError
from mien.metadata import read_names, write_names
from tests.fuzzing import mutate_bytes

IMAGE_SIZE = (400, 300)
ADA_BOX = (40, 30, 120, 130)
BOB_BOX = (250, 120, 330, 220)
METADATA_FILES = {
    "a.jpg.xmp": """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:m="http://www.metadataworkinggroup.com/schemas/regions/" xmlns:dc="http://purl.org/dc/elements/1.1/"
xmlns:a="http://ns.adobe.com/xmp/sType/Area#" xmlns:d="http://ns.adobe.com/xap/1.0/sType/Dimensions#">
<dc:subject><rdf:Bag><rdf:li>Beach</rdf:li></rdf:Bag></dc:subject>
<m:Regions rdf:parseType="Resource"><m:AppliedToDimensions d:w="400" d:h="300"/><m:RegionList><rdf:Bag><rdf:li>
<rdf:Description m:Type="Face" m:Name="Zoë"><m:Area a:x="0.2" a:y="0.27" a:w="0.2" a:h="0.33"/></rdf:Description>
</rdf:li></rdf:Bag></m:RegionList></m:Regions></rdf:Description></rdf:RDF></x:xmpmeta>""",
    ".picasa.ini": "[Contacts2]\na1=Zoë;;\n[a.jpg]\nfaces=rect64(199919994ccc6eee),a1\n",
    "contacts.xml": '<contacts><contact id="a1" name="Zoë"/></contacts>',
}


def create_image_with_metadata(directory, name, content):
    Image.new("RGB", IMAGE_SIZE).save(directory / "a.jpg")
    if name == "contacts.xml":
        (directory / ".picasa.ini").write_text("[a.jpg]\nfaces=rect64(199919994ccc6eee),a1\n")
    (directory / name).write_bytes(content)
    return directory / "a.jpg"


@pytest.mark.parametrize("name", METADATA_FILES)
@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n"), ("\n ", "\r")])
def test_read_names_ignores_bom_and_line_endings(tmp_path, name, start, line_end):
    image_path = create_image_with_metadata(
        tmp_path, name, (start + METADATA_FILES[name].replace("\n", line_end)).encode()
    )
    assert read_names(image_path, IMAGE_SIZE, [ADA_BOX, BOB_BOX]) == ["Zoë", None]


@pytest.mark.parametrize("name", METADATA_FILES)
@pytest.mark.filterwarnings("error::RuntimeWarning")
@given(data=st.data())
def test_corrupt_metadata_never_names_another_face(tmp_path_factory, name, data):
    content = data.draw(mutate_bytes(METADATA_FILES[name].encode()))
    image_path = create_image_with_metadata(tmp_path_factory.mktemp("tags"), name, content)
    assert read_names(image_path, IMAGE_SIZE, [ADA_BOX, BOB_BOX])[1] is None
    try:
        assert write_names(image_path, IMAGE_SIZE, [(BOB_BOX, "Bob")])
    except MienError:
        assert image_path.with_name(name).read_bytes() == content
    else:
        assert not write_names(image_path, IMAGE_SIZE, [(BOB_BOX, "Bob")])
