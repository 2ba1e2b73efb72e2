import pytest

from tests.contract.azure_vm.harness import make


@pytest.fixture
def site(request):
    return make(request)
