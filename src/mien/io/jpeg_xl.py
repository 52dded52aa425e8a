"""A Pillow opener for JPEG XL, which imports libjxl only when it meets such a file."""

from typing import IO, Any

from PIL import ExifTags, Image, ImageFile

_SIGNATURES = (b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n")  # a bare codestream, and a container
_MODE_BY_CHANNEL_COUNT = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


class _JpegXlImageFile(ImageFile.ImageFile):
    """A JPEG XL image, upright and with 8 bits per channel. Its metadata is available only after decoding."""

    format = "JXL"
    format_description = "JPEG XL"
    fp: IO[bytes]

    def _open(self) -> None:
        import pylibjxl

        self._encoded: bytes | None = self.fp.read()
        try:
            header = pylibjxl.probe(self._encoded)
        except RuntimeError as error:
            raise SyntaxError(str(error)) from error  # Pillow's convention for an invalid header
        self._size = (header["width"], header["height"])
        self._mode = _MODE_BY_CHANNEL_COUNT[header["channels"]]

    def load(self) -> Any:
        """Decode the pixels and the metadata, on the first call."""
        import pylibjxl

        if self._encoded is not None:
            pixels, metadata = pylibjxl.decode(self._encoded, metadata=True)
            self._encoded = None
            decoded = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
            self.im = decoded.im
            self._mode = decoded.mode
            self._size = decoded.size
            exif = Image.Exif()
            exif.load(metadata.get("exif", b""))
            # The decoder has applied the codestream's orientation, which the format gives precedence over EXIF's.
            self.info["original_orientation"] = exif.get(ExifTags.Base.Orientation)
            exif[ExifTags.Base.Orientation] = 1
            self.info.update(exif=exif.tobytes(), xmp=metadata.get("xmp"), icc_profile=metadata.get("icc"))
        return Image.Image.load(self)

    def getexif(self) -> Image.Exif:
        """Return the EXIF tags."""
        self.load()
        return super().getexif()


def register_jpeg_xl_opener() -> None:
    """Make `Image.open` read JPEG XL, as the format "JXL"."""
    Image.register_open(_JpegXlImageFile.format, _JpegXlImageFile, lambda prefix: prefix.startswith(_SIGNATURES))
