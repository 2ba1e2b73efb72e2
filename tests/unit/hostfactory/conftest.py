from tests.situations.support import site as site
