from datetime import timedelta

import pytest
from cryptography import x509

from extender.model.errors import InvalidInputError
from extender.server.tls.certificates import FILES, Bundle, Certificates, names_in
from extender.server.tls.issuing import issue, new_authority
from extender.server.tls.own_certificate import renewed

NAMES = ("fastfit.fastfit.svc", "127.0.0.1")


def secret(authority_days=3650, days=365, names=NAMES):
    authority = new_authority(timedelta(authority_days))
    return dict(zip(FILES, issue(authority, names, life=timedelta(days)), strict=True)) | {
        "ca.key": authority.key
    }


def check_usable(data):
    Certificates().adopt(Bundle(*(data[name] for name in FILES)))
    leaf = x509.load_pem_x509_certificate(data["tls.crt"])
    leaf.verify_directly_issued_by(x509.load_pem_x509_certificate(data["ca.crt"]))
    assert names_in(leaf) == list(NAMES)
    assert renewed(data, NAMES) is data


@pytest.mark.parametrize("data", [{}, secret() | {"ca.crt": b"junk"}])
def test_an_empty_or_broken_secret_gets_a_new_authority(data):
    check_usable(renewed(data, NAMES))


@pytest.mark.parametrize("old", [secret(days=100), secret(names=["other"]), secret() | {"tls.crt": b"junk"}])
def test_a_renewal_keeps_the_authority(old):
    new = renewed(old, NAMES)
    check_usable(new)
    assert new["ca.crt"] == old["ca.crt"] and new["tls.crt"] != old["tls.crt"]


def test_an_ageing_authority_is_replaced_and_stays_trusted():
    old = secret(authority_days=300)
    new = renewed(old, NAMES)
    check_usable(new)
    assert new["ca.key"] != old["ca.key"] and old["ca.crt"] in new["ca.crt"]


def test_a_half_written_renewal_leaves_the_old_certificate_in_use():
    certificates, (old, new) = Certificates(), (issue(new_authority(), NAMES) for _ in range(2))
    certificates.adopt(old)
    with pytest.raises(InvalidInputError, match="cannot be used"):
        certificates.adopt(new._replace(key=old.key))
    assert certificates.bundle == old
