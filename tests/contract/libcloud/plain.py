"""A driver that has no hooks of ours, and that fails when it is told to. Its cloud is `CLOUD`."""

from collections import defaultdict

from libcloud.compute.base import Node, NodeDriver, NodeImage, NodeSize
from libcloud.compute.types import NodeState

from nodetide.model.machine import Tag, Traits
from nodetide.providers.libcloud import Hooks
from tests.contract.libcloud.support import Harness


class Cloud:
    def reset(self):
        self.nodes, self.unlisted, self.calls = {}, set(), []
        self.errors = defaultdict(list)  # By call: what its next uses raise.

    def called(self, name):
        self.calls.append(name)
        if self.errors[name]:
            raise self.errors[name].pop(0)


CLOUD = Cloud()


class ListingDriver(NodeDriver):
    name = "plain"

    def __init__(self, key):
        CLOUD.called("connect")

    def list_sizes(self):
        return [NodeSize("s1", "small", 1024, 10, None, 0, self, {"vcpus": 2})]

    def list_images(self):
        return [NodeImage("i1", "linux", self)]

    def list_nodes(self, ex_project="home"):
        CLOUD.called("list")
        shown = (node for node in CLOUD.nodes.values() if node.id not in CLOUD.unlisted)
        return [node for node in shown if node.extra.get("ex_project", "home") == ex_project]

    def create_node(self, name, size, image, ex_user_data=None, ex_project="home", root_pass=None):
        CLOUD.called("create")
        id = str(len(CLOUD.nodes) + 1)
        extra = {"user_data": ex_user_data, "ex_project": ex_project, "root_pass": root_pass}
        CLOUD.nodes[id] = Node(id, name, NodeState.RUNNING, [], [f"10.0.0.{id}"], self, size, image, extra)
        CLOUD.called("after create")
        return CLOUD.nodes[id]

    def destroy_node(self, node):
        CLOUD.called("destroy")
        if CLOUD.nodes.pop(node.id, None) is None:
            raise Exception("Server not found")
        return True


class Driver(ListingDriver):
    def ex_get_node_details(self, node_id):
        CLOUD.called("read")
        if node_id not in CLOUD.nodes:
            raise Exception("Server not found")
        return CLOUD.nodes[node_id]


class SiteHooks(Hooks):
    """Uses each hook, for a cloud that tags in a second call."""

    traits = Traits(replay_recreates=True, labels=True)

    def create_arguments(self, spec, found):
        return super().create_arguments(spec, found) | {"ex_user_data": f"on {found.image.id}"}

    def machine_arguments(self, arguments, new):
        return super().machine_arguments(arguments, new) | {"root_pass": new.name[-1]}

    def after_create(self, node, new):
        CLOUD.called("tag")
        self.driver.ex_get_node_details(node.id).extra["tags"] = dict(new.tags)

    def tags(self, node):
        return node.extra.get("tags", {})

    def host_name(self, node):
        return f"host-{node.id}.example.org"

    def started_at(self, node):
        return 1234.0

    def broken(self, node):
        return node.extra.get("alarm", "")

    def label(self, id, name):
        self.driver.ex_get_node_details(id).extra["tags"][Tag.HOST] = name


class PlainHarness(Harness):
    small = "small"

    def __init__(self, folder):
        CLOUD.reset()
        self.cloud = CLOUD
        connection = {"driver": f"{__name__}:Driver", "auth": {"key": "env:KEY"}}
        super().__init__(folder, connection, {"image": "linux"}, {"env:KEY": "the-api-key"})
