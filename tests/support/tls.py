"""A private certificate authority."""

import ssl

import trustme


class Authority:
    """It has issued one server certificate, for these names."""

    def __init__(self, folder, names=("localhost", "127.0.0.1")):
        authority = trustme.CA()
        issued = authority.issue_cert(*names)
        self.file, self.server_file = folder / "ca.pem", folder / "server.pem"
        authority.cert_pem.write_to_path(self.file)
        issued.private_key_and_cert_chain_pem.write_to_path(self.server_file)
        self.server_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        issued.configure_cert(self.server_context)
