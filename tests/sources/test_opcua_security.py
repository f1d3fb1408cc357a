import logging
import shutil
import stat
from datetime import datetime, timedelta, timezone

import pytest
from asyncua import ua
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.crypto.validator import CertificateValidator, CertificateValidatorOptions
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding

from koopline_edge.commands.certificate import certificate, identity_paths
from koopline_edge.connectors.opcua.certificates import check_trust, read_identity, write_identity
from koopline_edge.errors import UserError
from tests.sources.servers import Plc, Relay, Watched, until

PASSWORD = "correct-horse-battery"
TAGS = {"Supplier": "nsu=urn:plant:press;s=SecretSupplier"}


class Users:
    def __init__(self, user_certificate):
        self.certificate = user_certificate.public_bytes(Encoding.DER)
        self.logins = 0

    def get_user(self, iserver, username=None, password=None, certificate=None):
        self.logins += 1
        known = (username, password) == ("koopline", PASSWORD) or certificate == self.certificate
        return User(UserRole.User) if known else None


@pytest.fixture(scope="module")
def secure(loop, tmp_path_factory):
    """A server that takes only SignAndEncrypt, and checks the client certificate's URI and key usage."""
    folder = tmp_path_factory.mktemp("plc")
    write_identity(folder / "plc.der", folder / "plc.pem", "plc", 10)
    users = Users(write_identity(folder / "user.der", folder / "user.key", "operator", 10))
    plc = Plc(user_manager=users)
    plc.folder, plc.users = folder, users

    async def start():
        await plc.prepare()
        await plc.machine("press", SecretSupplier="Acme")
        await plc.server.load_certificate(folder / "plc.der")
        await plc.server.load_private_key(folder / "plc.pem")
        plc.server.set_security_policy([ua.SecurityPolicyType.Aes256Sha256RsaPss_SignAndEncrypt])
        checks = CertificateValidatorOptions.EXT_VALIDATION | CertificateValidatorOptions.PEER_CLIENT
        plc.server.set_certificate_validator(CertificateValidator(checks))
        await plc.server.start()

    loop.run_until_complete(start())
    yield plc
    loop.run_until_complete(plc.server.stop())


@pytest.fixture
def own(tmp_path):
    certificate(tmp_path / "own", "box", 1)
    return identity_paths(tmp_path / "own")


@pytest.fixture
def login(monkeypatch):
    monkeypatch.setenv("PLC_PASSWORD", PASSWORD)
    return {"username": "koopline", "password": {"env": "PLC_PASSWORD"}}


async def test_nothing_readable_crosses_the_wire_and_no_log_has_the_password(secure, own, login, caplog):
    caplog.set_level(logging.DEBUG)
    shutil.copy(secure.folder / "plc.der", own["trust"])
    async with Relay(secure.port) as relay, Watched(relay.url, TAGS, **own, **login) as watched:
        await watched.sees("Supplier", "Acme")
    assert b"SecretSupplier" not in relay.sent and b"CreateSession" not in relay.sent
    assert PASSWORD not in caplog.text + repr(watched.source) + str(watched.reader.status())


async def test_an_unknown_server_never_sees_the_login(secure, own, login):
    before = secure.users.logins
    async with Watched(secure.url, TAGS, **own, **login) as watched:
        await until(lambda: "not trusted" in watched.problem())
    (kept,) = (own["trust"] / "rejected").iterdir()
    assert kept.read_bytes() == (secure.folder / "plc.der").read_bytes()
    assert str(kept) in watched.problem()
    assert secure.users.logins == before


async def test_a_user_certificate_logs_in(secure, own):
    shutil.copy(secure.folder / "plc.der", own["trust"])
    user = {"user_certificate": secure.folder / "user.der", "user_key": secure.folder / "user.key"}
    async with Watched(secure.url, TAGS, **own, **user) as watched:
        await watched.sees("Supplier", "Acme")


async def test_a_wrong_password_is_reported_without_being_shown(secure, own, login, monkeypatch):
    shutil.copy(secure.folder / "plc.der", own["trust"])
    monkeypatch.setenv("PLC_PASSWORD", "not-the-password")
    async with Watched(secure.url, TAGS, **own, **login) as watched:
        await until(lambda: "Check the login" in watched.problem())
    assert "not-the-password" not in watched.problem()


async def test_a_source_with_a_certificate_never_falls_back_to_plain(plc, own):
    async with Watched(plc.url, TAGS, **own) as watched:
        await until(lambda: "offers no SignAndEncrypt" in watched.problem())
    assert not watched.samples


def test_the_command_keeps_the_key_private_and_never_replaces_it(own):
    assert stat.S_IMODE(own["key"].stat().st_mode) == 0o600
    with pytest.raises(UserError, match="exists"):
        certificate(own["key"].parent, "box", 1)


def test_a_key_of_another_certificate_is_named(own, secure):
    with pytest.raises(UserError, match=r"user\.key is not the RSA key of"):
        read_identity(own["certificate"], secure.folder / "user.key")


class Party:
    def __init__(self, name, issuer=None, *, is_authority=False, names=(), days=5):
        self.key, today = ec.generate_private_key(ec.SECP256R1()), datetime.now(timezone.utc)
        self.name = x509.Name.from_rfc4514_string(f"CN={name}")
        issuer = issuer or self
        draft = x509.CertificateBuilder(
            issuer.name, self.name, self.key.public_key(), x509.random_serial_number()
        )
        draft = draft.not_valid_before(today - timedelta(10)).not_valid_after(today + timedelta(days))
        draft = draft.add_extension(x509.BasicConstraints(is_authority, None), critical=True)
        if names:
            draft = draft.add_extension(x509.SubjectAlternativeName(names), critical=False)
        self.certificate = draft.sign(issuer.key, hashes.SHA256())

    def trusted_in(self, folder):
        (folder / f"{self.certificate.serial_number}.crt").write_bytes(
            self.certificate.public_bytes(Encoding.PEM)
        )
        return self


def test_an_authority_vouches_only_for_the_hosts_it_named_and_until_it_revokes(tmp_path):
    authority = Party("plant", is_authority=True).trusted_in(tmp_path)
    server = Party("press", authority, names=[x509.DNSName("PLC1")]).certificate
    check_trust(server, "opc.tcp://plc1:4840", tmp_path)
    with pytest.raises(UserError, match="not issued for plc2"):
        check_trust(server, "opc.tcp://plc2:4840", tmp_path)
    today = datetime.now(timezone.utc)
    entry = x509.RevokedCertificateBuilder(server.serial_number, today.replace(tzinfo=None)).build()
    revoked = x509.CertificateRevocationListBuilder(authority.name).last_update(today).next_update(today)
    revoked = revoked.add_revoked_certificate(entry).sign(authority.key, hashes.SHA256())
    (tmp_path / "plant.crl").write_bytes(revoked.public_bytes(Encoding.DER))
    with pytest.raises(UserError, match="revoked"):
        check_trust(server, "opc.tcp://plc1:4840", tmp_path)


def test_neither_a_namesake_of_the_authority_nor_a_trusted_server_can_vouch(tmp_path):
    Party("plant", is_authority=True).trusted_in(tmp_path)
    uri = x509.UniformResourceIdentifier("urn:oven")
    oven = Party("oven", is_authority=True, names=[uri]).trusted_in(tmp_path)
    for issuer in (Party("plant", is_authority=True), oven):
        with pytest.raises(UserError, match="not trusted"):
            check_trust(
                Party("press", issuer, names=[x509.DNSName("plc1")]).certificate, "opc.tcp://plc1:1", tmp_path
            )


def test_an_expired_certificate_is_refused_though_it_is_in_the_trust_list(tmp_path):
    server = Party("press", days=-1).trusted_in(tmp_path)
    with pytest.raises(UserError, match="valid only from"):
        check_trust(server.certificate, "opc.tcp://plc1:4840", tmp_path)
