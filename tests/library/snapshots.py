"""The state of a library that an undo must restore."""

import hashlib
from collections import defaultdict


def take_snapshot(library):
    """Return everything that a user can see of `library` and its gallery, without the ids of groups."""
    gallery = library.gallery
    faces = library.faces()
    members = defaultdict(set)
    for face in faces:
        if not face.is_confirmed:
            members[face.group].add(face.id)
    with gallery.session.database.begin_read() as transaction:
        negative_labels = transaction.negative_labels.get_with_names([face.id for face in faces])

    def describe(records):
        return {(item.id, item.name, item.source, hashlib.sha256(gallery.crop(item.id)).digest()) for item in records}

    return {
        "people": gallery.people(),
        "examples": describe(gallery.faces()),
        "rejections": describe(gallery.rejections()),
        "faces": {(face.id, face.name, face.is_confirmed, face.is_ignored) for face in faces},
        "groups": set(map(frozenset, members.values())),
        "negative_labels": negative_labels,
    }
