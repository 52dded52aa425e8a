"""Certificate verification for https://, rtsps:// and rtmps:// video sources."""

import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import certifi

from mien.errors import MienError, PictureError
from mien.io.stream_urls import parse_url, redact_url

_DEFAULT_PORTS = {"https": 443, "rtmps": 443, "rtsps": 322}
_HANDSHAKE_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class TlsPolicy:
    """How to verify a video source's certificate.

    Attributes:
        certificate: a PEM file with the source's own certificate, which then need not name its host, or with its
            certificate authority's. None trusts the public authorities.
        verify_certificate: False accepts any certificate.
    """

    certificate: Path | None = None
    verify_certificate: bool = True

    def __post_init__(self) -> None:
        if self.certificate is None:
            return
        if not self.verify_certificate:
            raise MienError("`certificate` has no effect when `verify_certificate` is false; remove one of them.")
        self._create_context()

    def build_ffmpeg_options(self, url: str) -> dict[str, str]:
        """Return the FFmpeg options that apply this policy to `url`."""
        if not self.verify_certificate:
            return {"tls_verify": "0"}
        options = {"tls_verify": "1", "ca_file": self._get_ca_file()}
        # FFmpeg cannot skip the host name check, so it is given a name from the pinned certificate.
        if self.certificate and (pinned_name := self.check_certificate(url)):
            options["verifyhost"] = pinned_name
        return options

    def check_certificate(self, url: str) -> str | None:
        """Verify the certificate of `url` in a TLS handshake. FFmpeg reports only "Input/output error".

        Returns:
            A name from the certificate if the `certificate` file holds that very certificate, otherwise None.
            Connection errors are left for FFmpeg to report.

        Raises:
            PictureError: if the certificate is not trusted.
        """
        parts = parse_url(url)
        if not self.verify_certificate or parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
            return None
        port = parts.port or _DEFAULT_PORTS[parts.scheme]
        try:
            if self.certificate:
                encoded, fields = self._fetch_certificate(parts.hostname, port, check_hostname=False)
                if _is_in_pem_file(encoded, self.certificate):
                    return _get_subject_name(fields)
            self._fetch_certificate(parts.hostname, port, check_hostname=True)
        except ssl.SSLCertVerificationError as error:
            reason = "host name mismatch" if "mismatch" in error.verify_message else error.verify_message
            raise PictureError(
                f"{redact_url(url)} has an untrusted TLS certificate ({reason}); set `certificate` (--certificate) "
                "to a copy of it, or set `verify_certificate` to false (--no-verify-certificate)."
            ) from None
        except OSError:
            return None
        return None

    def _get_ca_file(self) -> str:
        """Return the PEM file to trust. PyAV's wheels know only Red Hat's path for the system's."""
        return str(self.certificate or ssl.get_default_verify_paths().cafile or certifi.where())

    def _create_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        try:
            context.load_verify_locations(self._get_ca_file())
        except OSError, ValueError:
            raise MienError("`certificate` is not a readable PEM file; check its path and format.") from None
        return context

    def _fetch_certificate(self, host: str, port: int, *, check_hostname: bool) -> tuple[bytes, dict[str, Any]]:
        """Return the verified certificate of `host` and `port`, DER-encoded and as fields."""
        context = self._create_context()
        context.check_hostname = check_hostname
        with (
            socket.create_connection((host, port), _HANDSHAKE_TIMEOUT_SECONDS) as connection,
            context.wrap_socket(connection, server_hostname=host) as tls_connection,
        ):
            return tls_connection.getpeercert(binary_form=True) or b"", tls_connection.getpeercert() or {}


DEFAULT_TLS_POLICY = TlsPolicy()


def _is_in_pem_file(encoded: bytes, path: Path) -> bool:
    """Return True if the PEM file at `path` holds the DER certificate `encoded`."""
    return b"".join(ssl.DER_cert_to_PEM_cert(encoded).encode().split()) in b"".join(path.read_bytes().split())


def _get_subject_name(fields: dict[str, Any]) -> str | None:
    """Return a host name for which the certificate with these `fields` is valid."""
    names: list[str] = [value for kind, value in fields.get("subjectAltName", ()) if kind in ("DNS", "IP Address")]
    for attributes in fields.get("subject", ()):
        names += [value for kind, value in attributes if kind == "commonName"]
    return names[0] if names else None
