"""Checks SSH host keys. An unknown key is always refused, and the error says how to trust it."""

import base64
import shlex
import time
from contextlib import suppress

import paramiko
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from nngate.boards.ssh.config import Hop, known_lines
from nngate.errors import Lost

_CERTIFIED = "-cert-v01@openssh.com"


class Trust:
    """What the known_hosts files say of one host. Each key is in base64."""

    def __init__(self, hop: Hop) -> None:
        self._hop, files = hop, hop.known_hosts
        lines = [line for f in files if f.is_file() for line in known_lines(hop.known_as, f)]
        self._keys = {line[2]: line[1] for line in lines if line[0][0] != "@" and line[2:]}
        self._revoked, self._authorities = (
            {line[3] for line in lines if line[0] == mark and line[3:]}
            for mark in ("@revoked", "@cert-authority")
        )

    def ordered(self, algorithms: tuple[str, ...]) -> list[str]:
        """The host key algorithms, with those first for which the host can be checked."""
        kinds = set(self._keys.values())
        known = [a for a in algorithms if ("ssh-rsa" if a.startswith("rsa") else a) in kinds]
        certified = [each + _CERTIFIED for each in algorithms] if self._authorities else []
        return list(dict.fromkeys([*known, *certified, *algorithms]))

    def check(self, key: paramiko.PKey) -> None:
        host, signer = self._hop.host, self._signer_of(key)
        if self._revoked & {key.get_base64(), signer}:
            raise Lost(f"the host key of {host} is listed as revoked: {key.fingerprint}")
        if key.get_base64() in self._keys or signer in self._authorities:
            return
        file = str(self._hop.known_hosts[0]) if self._hop.known_hosts else "KNOWN_HOSTS"
        scan = f"ssh-keyscan -p {self._hop.port} {shlex.quote(host)} >> {shlex.quote(file)}"
        if not self._keys:
            raise Lost(
                f"the host key of {host} is unknown: {key.fingerprint}. If that is the board's "
                f"own, trust it: {scan}"
            )
        forget = shlex.join(["ssh-keygen", "-R", self._hop.known_as, "-f", file])
        raise Lost(
            f"the host key of {host} has changed, to {key.fingerprint}. If the board was flashed "
            f"again, and that is its own, trust it: {forget} && {scan}"
        )

    def _signer_of(self, key: paramiko.PKey) -> str:
        """The authority's key, if the host's key has a certificate that holds for it now."""
        blob = key.public_blob
        if blob is None:
            return ""
        with suppress(InvalidSignature, UnsupportedAlgorithm, ValueError):
            text = blob.key_type.encode() + b" " + base64.b64encode(blob.key_blob)
            found = serialization.load_ssh_public_identity(text)
            if isinstance(found, serialization.SSHCertificate) and self._holds(found):
                found.verify_cert_signature()
                form = (serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
                return found.signature_key().public_bytes(*form).split()[1].decode()
        return ""

    def _holds(self, certificate: serialization.SSHCertificate) -> bool:
        name = self._hop.known_as.partition("]")[0].removeprefix("[").encode()
        return (
            certificate.type is serialization.SSHCertificateType.HOST
            and certificate.valid_after <= time.time() < certificate.valid_before
            and name in (certificate.valid_principals or [name])
            and not certificate.critical_options
        )
