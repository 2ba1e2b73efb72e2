import pytest

from nodetide.model.errors import BadInput
from nodetide.model.hostlist import expand


@pytest.mark.parametrize(
    ("hostlist", "names"),
    [
        ("a", "a"),
        ("a-[1-3,7],b", "a-1 a-2 a-3 a-7 b"),
        ("a[08-10]", "a08 a09 a10"),
        ("a[9-10]", "a9 a10"),
        ("r[1-2]n[1,3]-ib", "r1n1-ib r1n3-ib r2n1-ib r2n3-ib"),
        (" a1, a[1-2]\n", "a1 a2"),
    ],
)
def test_a_list_gives_each_name_once(hostlist, names):
    assert expand(hostlist) == names.split()


@pytest.mark.parametrize("hostlist", ["", ",", "a[1", "a1]", "a[]", "a[x]", "a[[1]]", "a[1-]", "a=b", "a{}"])
def test_what_is_no_list_is_refused(hostlist):
    with pytest.raises(BadInput, match="not a list of node names"):
        expand(hostlist)


@pytest.mark.parametrize(
    ("hostlist", "cause"), [("a[3-1]", "backwards"), ("a[1-9999]b[1-9999]", "more than")]
)
def test_a_range_that_cannot_be_meant_is_refused(hostlist, cause):
    with pytest.raises(BadInput, match=cause):
        expand(hostlist)


def test_another_nodes_odd_name_spoils_no_list():
    assert expand("zürich\u00a01,a+b,small-[1-2]") == ["zürich\u00a01", "a+b", "small-1", "small-2"]
