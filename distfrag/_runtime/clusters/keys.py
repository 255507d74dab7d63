"""A throwaway key for TLS. Dask runs the code of whoever it lets in, and lets in only who holds this key.

A batch script makes one with ``python -m distfrag._runtime.clusters.keys FILE``.
"""

import datetime
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

if TYPE_CHECKING:
    from distributed import Security


def write_key(path: Path) -> None:
    """Write a new file, for its owner alone, that serves as the key, the certificate and the authority."""
    key = ec.generate_private_key(ec.SECP256R1())
    name, now = x509.Name.from_rfc4514_string("CN=distfrag"), datetime.datetime.now(datetime.UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        # Dask's own temporary keys are valid from this second, so a node whose clock is behind refuses them.
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + datetime.timedelta(days=365))
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        file.write(certificate.public_bytes(pem))


def security_with(path: Path) -> "Security":
    """Return Dask's settings for a scheduler and a client that use this key."""
    from distributed import Security

    files = ("tls_ca_file", "tls_client_cert", "tls_client_key", "tls_scheduler_cert", "tls_scheduler_key")
    return Security(require_encryption=True, **dict.fromkeys(files, str(path)))


if __name__ == "__main__":
    write_key(Path(sys.argv[1]))
