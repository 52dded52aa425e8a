import mimetypes


def test_scripts_are_served_as_javascript_despite_system_media_types(start_server):
    mimetypes.add_type("text/plain", ".js")
    assert start_server().get("/page/main.js").headers["content-type"].startswith("text/javascript")
