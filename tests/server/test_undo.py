"""The routes that change, remove and erase people."""

from tests.sample_images import HOPPER


def test_people_routes_return_undoable_actions(client, gallery):
    old_counts = gallery.counts()
    image = {"image": HOPPER.read_bytes()}
    enrollment = client.post("/api/enroll", data={"name": "Grace"}, files=image)
    responses = [
        enrollment,
        client.patch(f"/api/faces/{enrollment.json()['id']}", json={"name": "Hopper", "remove_empty": True}),
        client.post("/api/reject", data={"name": "Barack Obama"}, files=image),
        client.post("/api/faces/remove", json={"ids": [gallery.rejections()[0].id]}),
        client.patch("/api/people?name=Hopper", json={"new_name": "Eileen Collins", "merge": True}),
        client.post("/api/people/remove", json={"name": "Barack Obama"}),
    ]
    assert gallery.counts() == {"Eileen Collins": 2}
    action_ids = [int(response.headers["Mien-Action"]) for response in reversed(responses)]
    assert [action["id"] for action in client.get("/api/library/actions").json()][:6] == action_ids

    conflict_response = client.post("/api/library/undo", json={"action": action_ids[-1]})
    assert conflict_response.status_code == 409
    assert "cannot be undone" in conflict_response.json()["message"]
    assert [client.post("/api/library/undo", json={}).status_code for _ in action_ids] == [204] * 6
    assert gallery.counts() == old_counts


def test_rename_to_person_without_faces_needs_merge(client, gallery):
    gallery.add_person("Ada")
    response = client.patch("/api/people?name=Barack Obama", json={"new_name": "ada"})
    assert (response.status_code, response.json()["name_taken"]) == (422, True)
    assert gallery.people() == ["Ada", "Barack Obama", "Eileen Collins"]


def test_forget_routes_preview_and_check_doubtful_faces(client, gallery):
    preview = client.get("/api/people/forget-preview?name=Barack Obama").json()
    assert preview == {"enrolled_faces": 1, "faces": 0, "photos": 0, "visits": 0, "doubtful": []}
    assert client.request("DELETE", "/api/people?name=Barack Obama", json={"faces": [7]}).status_code == 404
    assert client.delete("/api/people?name=Barack Obama").status_code == 204
    assert gallery.people() == ["Eileen Collins"]
