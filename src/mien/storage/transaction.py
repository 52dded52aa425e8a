"""The unit of work that `Database` yields."""

import sqlalchemy as sql

from mien.storage.repositories.access import ApiKeyRepository, AuditRepository
from mien.storage.repositories.centroids import CentroidRepository
from mien.storage.repositories.clusters import ClusterRepository
from mien.storage.repositories.detached_labels import DetachedLabelRepository, ForgottenNameRepository
from mien.storage.repositories.directories import DirectoryRepository
from mien.storage.repositories.enrolled_faces import EnrolledFaceRepository
from mien.storage.repositories.face_tags import FaceTagRepository
from mien.storage.repositories.files import FileRepository
from mien.storage.repositories.journal import JournalRepository
from mien.storage.repositories.label_sync import LabelSyncRepository
from mien.storage.repositories.labels import ExemplarRepository, NegativeLabelRepository
from mien.storage.repositories.library_faces import LibraryFaceRepository
from mien.storage.repositories.people import PersonRepository
from mien.storage.repositories.state import StateRepository
from mien.storage.repositories.visits import VisitRepository


class Transaction:
    """All repositories, bound to the open transaction on `connection`."""

    def __init__(self, connection: sql.Connection) -> None:
        self.state = StateRepository(connection)
        self.people = PersonRepository(connection)
        self.enrolled_faces = EnrolledFaceRepository(connection)
        self.directories = DirectoryRepository(connection)
        self.files = FileRepository(connection)
        self.library_faces = LibraryFaceRepository(connection)
        self.clusters = ClusterRepository(connection)
        self.centroids = CentroidRepository(connection)
        self.negative_labels = NegativeLabelRepository(connection)
        self.face_tags = FaceTagRepository(connection)
        self.exemplars = ExemplarRepository(connection)
        self.detached_labels = DetachedLabelRepository(connection)
        self.forgotten_names = ForgottenNameRepository(connection)
        self.label_sync = LabelSyncRepository(connection)
        self.journal = JournalRepository(connection)
        self.visits = VisitRepository(connection)
        self.api_keys = ApiKeyRepository(connection)
        self.audit_log = AuditRepository(connection)
