"""Bugs that a seed once showed, each cut down to its cause."""

from nodetide.client import Client
from nodetide.model.errors import Unavailable
from nodetide.model.template import Policy, Template, TemplateSet
from tests.simulation.world import World


def only(template):
    return TemplateSet(templates={template.name: template})


def test_a_client_whose_clock_is_ahead_does_not_call_a_launch_lost_that_will_be_accepted():
    with World(rates={}) as world:
        world.push(only(Template(name="t", policy=Policy(request_timeout=300))))
        client = Client(backend=world.direct, now=lambda: world.kernel.time + 400)
        world.queues["requests"].held_until = world.kernel.time + 600
        request = client.request("t", 1)
        world.kernel.run(590)
        assert client.status(request).state == "running"
        world.kernel.run(120)
        assert client.status(request).counts.active == 1


def test_a_heavy_machine_seen_first_does_not_free_the_room_of_a_light_one_still_unseen():
    with World(rates={}) as world:
        weights = {"small": 1, "large": 4}
        world.push(only(Template(name="t", max_units=7, weights=weights, spec={"types": list(weights)})))
        world.cloud.sell_out("small", left=1)
        launch = world.cloud.launch

        def lose_the_reply_and_hide_the_light_one(parameters):
            launch(parameters)
            world.cloud.machines["i-0001"].shown_at = world.kernel.time + 200
            raise Unavailable("500")

        world.cloud.launch = lose_the_reply_and_hide_the_light_one
        world.admin.request("t", 4)
        world.kernel.run(100)
        assert [machine.choice.weight for machine in world.cloud.machines.values()] == [1, 4]
        assert world.admin.templates()[0].available <= 2
