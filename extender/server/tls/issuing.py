"""Makes a private authority and the certificates that it signs."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from extender.server.tls.certificates import Bundle

AUTHORITY_LIFE = timedelta(days=3650)
CERTIFICATE_LIFE = timedelta(days=365)
_CLOCK_SKEW = timedelta(hours=1)


class Authority(NamedTuple):
    certificate: bytes
    key: bytes


def new_authority(life: timedelta = AUTHORITY_LIFE) -> Authority:
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(f"fastfit authority {x509.random_serial_number():x}"[:40])
    signs_only = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    certificate = (
        _draft(name, name, key, life)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_only, critical=True)
        .sign(key, hashes.SHA256())
    )
    return Authority(certificate.public_bytes(Encoding.PEM), _pem(key))


def issue(
    authority: Authority, names: Sequence[str], user: str = "fastfit", life: timedelta = CERTIFICATE_LIFE
) -> Bundle:
    """Good for both ends of a connection. Raises ValueError if the authority cannot be read."""
    signer, key = load_pem_private_key(authority.key, None), ec.generate_private_key(ec.SECP256R1())
    if not isinstance(signer, ec.EllipticCurvePrivateKey):
        raise ValueError("the authority's key is not one that fastfit made")
    issuer = x509.load_pem_x509_certificate(authority.certificate).subject
    uses = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
    draft = (
        _draft(_name(user), issuer, key, life)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
        .add_extension(uses, critical=False)
    )
    if names:
        draft = draft.add_extension(x509.SubjectAlternativeName(map(_alternative, names)), critical=False)
    certificate = draft.sign(signer, hashes.SHA256())
    return Bundle(certificate.public_bytes(Encoding.PEM), _pem(key), authority.certificate)


def _draft(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), now - _CLOCK_SKEW, now + life
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _alternative(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
