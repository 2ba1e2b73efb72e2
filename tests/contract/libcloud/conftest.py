import pytest

from tests.contract.libcloud_ec2 import harness as ec2_harness
from tests.contract.libcloud_google import harness as google_harness
from tests.contract.libcloud_openstack import harness as openstack_harness
from tests.support.cloud import cloud  # noqa: F401


@pytest.fixture
def openstack(request):
    return openstack_harness.make(request)


@pytest.fixture
def google(request):
    return google_harness.make(request)


@pytest.fixture
def ec2(request):
    return ec2_harness.make(request)
