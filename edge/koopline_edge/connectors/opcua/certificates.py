"""Makes and reads certificates, and decides which servers and clients to trust."""

import ipaddress
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
from urllib.parse import quote, urlsplit

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from koopline_edge.errors import UserError
from koopline_edge.files import write_atomically

_CERTIFICATE_SUFFIXES = (".der", ".pem", ".crt", ".cer")
_PEM_MARK = b"-----BEGIN"
# The one size that all three current security policies, and small PLCs, take.
_KEY_BITS = 2048
_MAX_COMMON_NAME = 64


def write_identity(certificate_path: Path, key_path: Path, host: str, days: int) -> x509.Certificate:
    """A self-signed application instance certificate (OPC 10000-6, 6.2.2) and its key."""
    key = rsa.generate_private_key(65537, _KEY_BITS)
    subject = x509.Name(
        [
            x509.NameAttribute(NameOID.COMMON_NAME, f"Koopline on {host}"[:_MAX_COMMON_NAME]),
            x509.NameAttribute(NameOID.ORGANIZATION_NAME, "Koopline"),
        ]
    )
    names = [x509.UniformResourceIdentifier(f"urn:{host}:koopline"), _host_name(host)]
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=True,
        key_encipherment=True,
        data_encipherment=True,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    roles = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH])
    today = datetime.now(timezone.utc)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        # A PLC whose clock runs behind, or on local time, would refuse one that starts this minute.
        .not_valid_before(today - timedelta(days=2))
        .not_valid_after(today + timedelta(days=days))
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(roles, critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    secret = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    write_atomically(key_path, secret, mode=0o600)
    write_atomically(certificate_path, certificate.public_bytes(serialization.Encoding.DER))
    return certificate


def read_identity(certificate_path: Path, key_path: Path) -> tuple[x509.Certificate, rsa.RSAPrivateKey]:
    certificate = read_certificates(certificate_path)[0]
    content = _read(key_path)
    load = serialization.load_pem_private_key if _PEM_MARK in content else serialization.load_der_private_key
    try:
        key = load(content, password=None)
    except (ValueError, TypeError):
        raise UserError(f"{key_path} is not a private key without a passphrase. Check the path.") from None
    if not isinstance(key, rsa.RSAPrivateKey) or key.public_key() != certificate.public_key():
        raise UserError(f"{key_path} is not the RSA key of {certificate_path}. Name a pair that matches.")
    _check_dates(certificate, str(certificate_path))
    return certificate, key


def application_uri(certificate: x509.Certificate) -> str | None:
    uris = (name.value for name in _names(certificate) if isinstance(name, x509.UniformResourceIdentifier))
    return next(uris, None)


def thumbprint(certificate: x509.Certificate) -> str:
    """The SHA-1 form, since that is what PLC tools show. Trust compares whole certificates."""
    return certificate.fingerprint(hashes.SHA1()).hex().upper()


def check_trust(server: x509.Certificate, address: str, folder: Path) -> None:
    """Accepts a certificate that is in the folder, or that an authority there issued for the server's host."""
    url = urlsplit(address)
    if _check_listed_or_issued(server, "server", url.netloc, folder):
        return
    host = _host_name(url.hostname or "")
    if str(host.value).lower() not in {str(name.value).lower() for name in _names(server)}:
        raise UserError(
            f"The server's certificate was not issued for {host.value}. "
            f"Use a host name that it lists, or put the certificate itself in {folder}."
        )


def check_client(client: x509.Certificate, address: str, folder: Path) -> None:
    """Accepts a certificate that is in the folder, or that an authority there issued."""
    _check_listed_or_issued(client, "client", address, folder)


def _check_listed_or_issued(peer: x509.Certificate, role: str, address: str, folder: Path) -> bool:
    """Returns whether the certificate itself is in the folder."""
    try:
        files = sorted(folder.iterdir())
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}. Name the folder of trusted certificates.") from None
    trusted = [
        certificate
        for file in files
        if file.suffix.lower() in _CERTIFICATE_SUFFIXES
        for certificate in read_certificates(file)
    ]
    _check_dates(peer, f"The {role}'s certificate")
    for file in files:
        if file.suffix.lower() == ".crl" and _revokes(file, peer):
            raise UserError(f"The {role}'s certificate is revoked by {file}. Give the {role} a new one.")
    if peer not in trusted and not any(_issued(authority, peer) for authority in trusted):
        raise UserError(_reject(peer, role, folder / "rejected" / f"{quote(address, safe='')}.der"))
    return peer in trusted


def _reject(peer: x509.Certificate, role: str, copy: Path) -> str:
    """Keeps an unknown certificate for a person to look at, and says what to do with it."""
    content = peer.public_bytes(serialization.Encoding.DER)
    remedy = f"export it from the {role}"
    # The folder may be read-only. A copy is not written again at each retry, to spare the box's flash.
    with suppress(OSError, UserError):
        copy.parent.mkdir(exist_ok=True)
        if not copy.exists() or copy.read_bytes() != content:
            write_atomically(copy, content)
        remedy = f"move {copy}"
    return (
        f"The {role}'s certificate is not trusted. If the {role} shows the thumbprint {thumbprint(peer)} "
        f"too, {remedy} into {copy.parent.parent}."
    )


def _issued(authority: x509.Certificate, peer: x509.Certificate) -> bool:
    try:
        peer.verify_directly_issued_by(authority)
        constraints = authority.extensions.get_extension_for_class(x509.BasicConstraints).value
    except (ValueError, TypeError, InvalidSignature, x509.ExtensionNotFound):
        return False
    # Many servers mark their own certificate as an authority. Trusting one must not let it vouch for others.
    if not constraints.ca or application_uri(authority):
        return False
    _check_dates(authority, "The issuer's certificate")
    return True


def _revokes(path: Path, peer: x509.Certificate) -> bool:
    content = _read(path)
    try:
        revoked = (x509.load_pem_x509_crl if _PEM_MARK in content else x509.load_der_x509_crl)(content)
    except ValueError:
        raise UserError(f"{path} is not a revocation list in PEM or DER. Replace or remove it.") from None
    return (
        revoked.issuer == peer.issuer
        and revoked.get_revoked_certificate_by_serial_number(peer.serial_number) is not None
    )


def _check_dates(certificate: x509.Certificate, what: str) -> None:
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if not start <= datetime.now(timezone.utc) <= end:
        raise UserError(
            f"{what} is valid only from {start:%Y-%m-%d} to {end:%Y-%m-%d}. Renew it, or set this box's clock."
        )


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def _names(certificate: x509.Certificate) -> list[x509.GeneralName]:
    try:
        return list(certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value)
    except x509.ExtensionNotFound:
        return []


def read_certificates(path: Path) -> list[x509.Certificate]:
    content = _read(path)
    try:
        if _PEM_MARK in content:
            return x509.load_pem_x509_certificates(content)
        return [x509.load_der_x509_certificate(content)]
    except ValueError:
        raise UserError(f"{path} is not a certificate in PEM or DER. Replace or remove it.") from None


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Check the path and its permissions.") from None
