# The public names. lazy_loader reads this file at run time, and imports each name on first use.
from . import classic as classic
from . import stereo as stereo
from .anonymization.anonymizer import anonymize as anonymize
from .engine import Engine as Engine
from .errors import FaceError as FaceError
from .errors import GalleryError as GalleryError
from .errors import MienError as MienError
from .errors import NotFoundError as NotFoundError
from .errors import PackError as PackError
from .errors import PictureError as PictureError
from .errors import TemplateError as TemplateError
from .evaluation.calibration import calibrate as calibrate
from .evaluation.evaluator import evaluate as evaluate
from .gallery.gallery import Gallery as Gallery
from .gallery.references import identify as identify
from .gallery.types import Candidate as Candidate
from .gallery.types import EnrolledFace as EnrolledFace
from .gallery.types import Identification as Identification
from .gallery.types import Rejection as Rejection
from .library.cluster import cluster as cluster
from .library.library import Library as Library
from .liveness.result import Liveness as Liveness
from .recognition.template import Template as Template
from .restoration.enhance import enhance as enhance
from .restoration.frontal import frontalize as frontalize
from .restoration.restore import restore as restore
from .storage.errors import ConflictError as ConflictError
from .tracking.pipeline import watch as watch
from .types import Box as Box
from .types import Conditions as Conditions
from .types import Face as Face
from .types import Pose as Pose
from .types import Verification as Verification

__version__: str
