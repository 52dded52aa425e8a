"""The audit log and the named keys in each database. tests/server/test_access.py covers routes and commands."""

from datetime import datetime

import mien
from mien.server.keys import KeyScope, KeyStore
from tests.sample_images import SPEECH


def get_entries(gallery):
    """Return (action, people) for each entry, oldest first."""
    with gallery.session.database.begin_read() as transaction:
        return [(entry.action, entry.people) for entry in reversed(transaction.audit_log.get_entries())]


def test_entries_follow_merge_and_forget(gallery):
    gallery.rename("Eileen Collins", "Barack Obama", merge=True)
    actions = ["Gallery.enroll", "Gallery.enroll", "Gallery.rename"]
    assert get_entries(gallery) == [(action, ("Barack Obama",)) for action in actions]
    gallery.forget("Barack Obama")
    assert get_entries(gallery) == [(action, ()) for action in (*actions, "Gallery.forget")]


def test_camera_visits_and_label_synchronization_leave_no_entry(gallery, engine):
    library = mien.Library(gallery)
    now = datetime.now()
    visit = library.record("door", SPEECH, engine.main_face(SPEECH), start=now, end=now)
    gallery.add_person("Ada")  # makes the labels stale
    assert [visit.name for visit in library.visits()] == ["Barack Obama"]
    library.delete_visits(visit.id)
    assert get_entries(gallery)[2:] == [("Gallery.add_person", ("Ada",)), ("Library.delete_visits", ())]


def test_revoked_key_id_is_not_reused(gallery):
    key_store = KeyStore(gallery.session.database)
    key, secret = key_store.create_key("lobby", [KeyScope.CHECK_IN])
    assert key_store.find_by_secret(secret) == key
    key_store.revoke_key("lobby")
    key_store.create_key("lobby", [KeyScope.CHECK_IN])
    assert key_store.find_by_secret(secret) is None
    assert key_store.find_by_id(key.id) is None
