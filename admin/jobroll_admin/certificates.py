"""One file of trusted certificate authorities, for libraries that ignore the system's.

Python's `ssl` trusts the system's store, SSL_CERT_FILE and SSL_CERT_DIR. Requests, which makes the
calls for sign-on and most alerts, trusts only one file: by default certifi's public authorities.
"""

import os
import re
import ssl
import tempfile
from contextlib import suppress
from pathlib import Path

import certifi

CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def write_ca_bundle(path: Path) -> None:
    """Write every authority that either would trust. A private one adds to the public ones."""
    system = ssl.get_default_verify_paths()
    for_requests = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    certificates: set[bytes] = set()
    for source in filter(None, [for_requests or certifi.where(), system.cafile, system.capath]):
        # In a folder, OpenSSL reads only the files that are named by a hash and a number.
        for each in Path(source).glob("*.[0-9]") if Path(source).is_dir() else [Path(source)]:
            # OpenSSL too passes over a file that it cannot read.
            with suppress(OSError):
                certificates.update(CERTIFICATE.findall(each.read_bytes()))
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(b"\n".join(sorted(certificates)) + b"\n")
    Path(file.name).replace(path)
