"""Write the checksums of the shipped networks. Mien rejects a modified network until this has been run."""

import json

from mien.inference.checksums import CHECKSUM_FILENAME, compute_checksum
from mien.inference.runtime import WEIGHTS_DIRECTORY


def main() -> None:
    checksums = {path.name: compute_checksum(path) for path in sorted(WEIGHTS_DIRECTORY.glob("*.onnx"))}
    (WEIGHTS_DIRECTORY / CHECKSUM_FILENAME).write_text(json.dumps(checksums, indent=2) + "\n")


if __name__ == "__main__":
    main()
