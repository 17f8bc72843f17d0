"""Private keys, and the coordinator's certificate."""

import ipaddress
import os
import shlex
import ssl
import stat
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import cast

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, x25519

from fedsim.core.errors import FedsimError
from fedsim.core.storage import write_file

LOOPBACK = "127.0.0.1"
_CERTIFICATE_LIFE = timedelta(days=3_650)


def new_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP384R1())
    write_key(path, key)
    return key


def write_key(path: Path, key: ec.EllipticCurvePrivateKey | x25519.X25519PrivateKey) -> None:
    form = serialization.PrivateFormat.PKCS8
    write_file(path, key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()))


def read_key(path: Path) -> ec.EllipticCurvePrivateKey:
    return cast(ec.EllipticCurvePrivateKey, _read_key(path, ec.EllipticCurvePrivateKey))


def read_masking_key(path: Path) -> x25519.X25519PrivateKey:
    return cast(x25519.X25519PrivateKey, _read_key(path, x25519.X25519PrivateKey))


def _read_key(path: Path, kind: type) -> object:
    if os.name == "posix" and path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        raise FedsimError(f"{path} is open to other users. Run: chmod 600 {shlex.quote(str(path))}")
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), password=None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, kind):
        raise _damaged(path)
    return key


def public_text(key: ec.EllipticCurvePrivateKey) -> str:
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_key().public_bytes(serialization.Encoding.PEM, form).decode()


def new_certificate(key: ec.EllipticCurvePrivateKey, host: str) -> bytes:
    """Self-signed: a site trusts this one certificate, and no authority that could sign another."""
    serial, now = x509.random_serial_number(), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"fedsim coordinator {serial:x}")])
    names = [_general_name(name) for name in dict.fromkeys([host, LOOPBACK])]  # the SuperLink is on loopback
    return (
        x509.CertificateBuilder(subject, subject, key.public_key(), serial)
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + _CERTIFICATE_LIFE)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA384())
        .public_bytes(serialization.Encoding.PEM)
    )


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def read_certificate(path: Path) -> x509.Certificate:
    try:
        certificate = x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError:
        raise _damaged(path) from None
    begins, ends = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if not begins <= datetime.now(UTC) <= ends:
        raise FedsimError(
            f"{path} is valid from {begins:%Y-%m-%d} to {ends:%Y-%m-%d}. "
            "Check this machine's clock, or make new kits with 'fedsim federation init'."
        )
    return certificate


def trusting(certificate: x509.Certificate) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=certificate.public_bytes(serialization.Encoding.DER))
    return context


def _damaged(path: Path) -> FedsimError:
    return FedsimError(f"{path} is damaged. Copy it again.")
