from tests.scenarios.capacity.site import site
from tests.support.cloud import cloud

__all__ = ["cloud", "site"]
