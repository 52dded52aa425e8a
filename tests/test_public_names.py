"""Every public name is documented, and every public function validates its arguments."""

import inspect
import re
import typing
from pathlib import Path

import pytest

import mien
from tests.sample_images import OBAMA, PEOPLE_DIRECTORY

REFERENCE_TEXT = (Path(__file__).parents[1] / "docs/reference.md").read_text("utf-8")
MODULE_SECTION_PATTERN = re.compile(r"(?ms)^## `(.*?)`\n(.*?)(?=^## |\Z)")


def collect_public_objects():
    """Return the exported objects by qualified name."""
    objects = {}
    for module in (mien, mien.stereo, mien.classic):
        objects |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    return {name: value for name, value in objects.items() if not inspect.ismodule(value)}


def get_reference_section(module_name):
    """Return the part of docs/reference.md that documents `module_name`."""
    if module_name == "mien":
        return MODULE_SECTION_PATTERN.sub("", REFERENCE_TEXT.partition("## Library")[2])
    return dict(MODULE_SECTION_PATTERN.findall(REFERENCE_TEXT))[module_name]


PUBLIC_OBJECTS = collect_public_objects()
PUBLIC_FUNCTION_NAMES = [name for name in mien.__all__ if inspect.isfunction(getattr(mien, name))]


def test_dir_lists_public_names():
    assert {"Engine", "Gallery", "Template", "cluster", "stereo", "classic", *mien.__all__} <= set(dir(mien))


@pytest.mark.parametrize("qualified_name", PUBLIC_OBJECTS)
def test_public_name_has_docstring(qualified_name):
    public_object = PUBLIC_OBJECTS[qualified_name]
    assert public_object.__doc__
    assert not public_object.__doc__.startswith(f"{public_object.__name__}(")  # a dataclass's generated docstring


def test_annotations_of_public_names_and_their_methods_resolve():
    for public_object in PUBLIC_OBJECTS.values():
        assert isinstance(typing.get_type_hints(public_object), dict)
        for name, method in inspect.getmembers(public_object, inspect.isfunction):
            if name == "__init__" or not name.startswith("_"):
                assert typing.get_type_hints(method).keys() <= {*inspect.signature(method).parameters, "return"}


@pytest.mark.parametrize("qualified_name", PUBLIC_OBJECTS)
def test_public_name_is_in_reference(qualified_name):
    """Search only the module's section: `calibrate` is also a command and a function of `mien.stereo`."""
    module_name, _, name = qualified_name.rpartition(".")
    assert re.search(rf"`(mien\.)?{name}[`(.]", get_reference_section(module_name))


@pytest.mark.parametrize("function_name", PUBLIC_FUNCTION_NAMES)
def test_public_function_documents_parameters_errors_and_example(function_name):
    function = getattr(mien, function_name)
    for marker in ("Args:", "Raises:", ">>> "):
        assert marker in function.__doc__
    arguments_section = function.__doc__.partition("Args:")[2]
    for parameter in inspect.signature(function).parameters:
        assert re.search(rf"\b{parameter}[:,]", arguments_section), parameter


@pytest.mark.parametrize("function_name", ["calibrate", "cluster", "enhance", "evaluate", "frontalize", "restore"])
def test_public_function_rejects_swapped_or_mistyped_arguments(engine, function_name):
    function = getattr(mien, function_name)
    with pytest.raises(mien.MienError, match=r"mien\.Engine"):
        function(OBAMA, engine)
    with pytest.raises(mien.MienError, match=r"\bint\b"):
        function(engine, 3)


@pytest.mark.parametrize(
    ("function_name", "source", "options", "expected_message"),
    [
        ("calibrate", PEOPLE_DIRECTORY, {"output": True}, r"output.* path"),
        ("cluster", PEOPLE_DIRECTORY, {"gallery": "people.db"}, r"mien\.Gallery"),
        ("cluster", [PEOPLE_DIRECTORY, None], {}, r"\ba path"),
        ("evaluate", PEOPLE_DIRECTORY, {"progress": True}, r"progress.* (function|callable)"),
        ("evaluate", PEOPLE_DIRECTORY, {"output": "report.pdf"}, r"\.html"),
        ("frontalize", OBAMA, {"warp": "roll"}, r"none\W+yaw\W+pitch"),
        ("restore", OBAMA, {"model": 3}, r"model.* path"),
    ],
)
def test_invalid_option_error_states_expected_value(engine, function_name, source, options, expected_message):
    with pytest.raises(mien.MienError, match=expected_message):
        getattr(mien, function_name)(engine, source, **options)
