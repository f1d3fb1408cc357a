import json
import random
import zipfile
from hashlib import sha256

import numpy as np
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from koopline_edge.config.line import Line
from koopline_edge.errors import UserError
from koopline_edge.estimation import bundle as bundles
from koopline_edge.estimation.bundle import Bundle, read_bundle, write_bundle
from koopline_trainer.commands.sign import sign

LINE = Line.model_validate(
    {"name": "a", "stages": [{"name": "s", "signals": {"x": {}}, "quality": {"y": {}}}]}
)
BUNDLE = Bundle(LINE, {"stage0": b"graph"}, {"usual": {"mean": np.arange(3.0), "names": {1.5: "a"}}})


@pytest.fixture
def model(tmp_path):
    write_bundle(BUNDLE, tmp_path / "model.koop")
    return tmp_path / "model.koop"


def rewrite(path, changes, rehash=False, **manifest_changes):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()} | changes
    manifest = json.loads(entries["manifest.json"]) | manifest_changes
    if rehash:
        manifest["sha256"] |= {name: sha256(content).hexdigest() for name, content in changes.items()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (entries | {"manifest.json": json.dumps(manifest, indent=1)}).items():
            archive.writestr(name, content)


def key_pair(folder, name):
    key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    private, public = folder / f"{name}.pem", folder / f"{name}.pub"
    private.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    public.write_bytes(key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo))
    return private, public


def test_a_bundle_comes_back_as_it_was_written(model):
    read = read_bundle(model)
    assert (read.id, read.line.tags, read.graphs) == (BUNDLE.id, LINE.tags, BUNDLE.graphs)
    assert read.sections["usual"]["mean"].tolist() == [0, 1, 2]
    assert read.sections["usual"]["names"] == {1.5: "a"}


@pytest.mark.parametrize(
    ("changes", "rehash", "expected"),
    [
        ({"graphs/stage0.onnx": b"other"}, False, "does not match its hashes"),
        ({"graphs/extra.onnx": b"other"}, False, "does not match its hashes"),
        ({"../outside.onnx": b"x"}, True, "does not belong"),
        ({"graphs/../../x.onnx": b"x"}, True, "does not belong"),
        ({"graphs/stage0.onnx": b"\n\x08location\x12\x0bweights.bin"}, True, "data outside it"),
        ({"sections/usual.msgpack": b"\xc1"}, True, "damaged"),
    ],
)
def test_a_changed_bundle_is_refused(model, changes, rehash, expected):
    rewrite(model, changes, rehash)
    with pytest.raises(UserError, match=expected):
        read_bundle(model)


def test_a_bundle_that_would_unpack_past_the_limit_is_refused(model, monkeypatch):
    monkeypatch.setattr(bundles, "MAX_BYTES", 100_000)
    rewrite(model, {"graphs/stage0.onnx": bytes(200_000)}, rehash=True)
    with pytest.raises(UserError, match="100,000 bytes"):
        read_bundle(model)


def test_a_bundle_from_a_later_release_says_to_upgrade(model):
    rewrite(model, {}, format=99)
    with pytest.raises(UserError, match=r"format 99.*Upgrade"):
        read_bundle(model)


def test_damage_anywhere_gives_an_error_or_the_same_model(model):
    whole, chance = model.read_bytes(), random.Random(1)
    refused = 0
    for _ in range(500):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] ^= 1 << chance.randrange(8)
        model.write_bytes(damaged[: chance.choice([len(whole), chance.randrange(len(whole))])])
        try:
            assert read_bundle(model).entries() == BUNDLE.entries()
        except UserError:
            refused += 1
    assert refused > 300


def test_a_required_signature_admits_only_what_its_key_signed(model, tmp_path):
    private, public = key_pair(tmp_path, "ours")
    stranger, _ = key_pair(tmp_path, "theirs")
    with pytest.raises(UserError, match="not signed"):
        read_bundle(model, public)
    sign(model, stranger)
    with pytest.raises(UserError, match="not signed"):
        read_bundle(model, public)
    sign(model, private)
    assert read_bundle(model, public).id == BUNDLE.id
    rewrite(model, {"graphs/stage0.onnx": b"other"}, rehash=True)
    with pytest.raises(UserError, match="not signed"):
        read_bundle(model, public)
