"""The Dns port, on Route 53."""

import pytest

from nodetide.model.errors import BadInput, Unavailable
from nodetide.providers import route53
from nodetide.providers.route53 import Route53Dns
from tests.support.cloud import cloud  # noqa: F401

DOMAIN = "lab.hpc.test"


@pytest.fixture
def dns_of(cloud):  # noqa: F811
    zone = cloud.client("route53").create_hosted_zone(Name="hpc.test", CallerReference="1")["HostedZone"]
    return lambda stack: Route53Dns(stack, zone["Id"].rpartition("/")[2], endpoint=cloud.endpoint)


@pytest.fixture
def dns(dns_of):
    return dns_of("Lab")


def test_the_domain_is_the_stack_under_the_zone_in_lower_case(dns):
    assert dns.domain == DOMAIN
    assert dns.records() == {}


def test_records_are_put_replaced_and_deleted(dns):
    a, b = f"a.{DOMAIN}", f"b.app.{DOMAIN}"
    dns.change({a: "127.0.0.2", b: "127.0.0.3"}, {})
    dns.change({a: "127.0.0.4"}, {})
    assert dns.records() == {a: "127.0.0.4", b: "127.0.0.3"}
    dns.change({a: "127.0.0.5"}, {a: "127.0.0.4", b: "127.0.0.3"})
    assert dns.records() == {a: "127.0.0.5"}


def test_a_stale_delete_changes_nothing_and_holds_back_no_other_change(dns):
    a, b = f"a.{DOMAIN}", f"b.{DOMAIN}"
    dns.change({a: "127.0.0.2"}, {})
    dns.change({b: "127.0.0.3"}, {a: "127.0.0.9", f"gone.{DOMAIN}": "127.0.0.9"})
    assert dns.records() == {a: "127.0.0.2", b: "127.0.0.3"}


def test_stacks_that_share_a_zone_see_only_their_own_records_across_pages(dns_of, monkeypatch):
    monkeypatch.setattr(route53, "PAGE", 3)
    monkeypatch.setattr(route53, "CHUNK", 4)
    stacks = {name: dns_of(name) for name in ("la", "lab", "lab-2", "lab2", "xlab")}
    wanted = {name: {f"n{i}.{name}.hpc.test": f"127.0.0.{i}" for i in range(1, 8)} for name in stacks}
    for name, dns in stacks.items():
        dns.change(wanted[name], {})
    stacks["lab2"].change({}, wanted["lab2"])
    assert {name: dns.records() for name, dns in stacks.items()} == wanted | {"lab2": {}}


@pytest.mark.parametrize("name", ["www.hpc.test", "a.xlab.hpc.test", DOMAIN])
def test_a_name_outside_the_domain_is_refused_before_anything_changes(dns, name):
    inside, outside = {f"a.{DOMAIN}": "127.0.0.2"}, {name: "127.0.0.3"}
    for put, delete in ((inside | outside, {}), (inside, outside)):
        with pytest.raises(BadInput, match="outside"):
            dns.change(put, delete)
    assert dns.records() == {}


def test_failures_are_unavailable(dns, cloud):  # noqa: F811
    with pytest.raises(Unavailable, match="NoSuchHostedZone"):
        Route53Dns("lab", "ZMISSING", endpoint=cloud.endpoint).records()
    for action in ("ListResourceRecordSets", "ChangeResourceRecordSets"):
        cloud.inject(action, status=403, code="AccessDenied")
    with pytest.raises(Unavailable, match="AccessDenied"):
        dns.records()
    with pytest.raises(Unavailable, match="AccessDenied"):
        dns.change({f"a.{DOMAIN}": "127.0.0.2"}, {})
