"""A master and its workers are rolled back while capacity is short, and then start in order."""

import base64

from nodetide.local.demo.stage import DATA, DemoStage
from nodetide.model.application import ApplicationState
from nodetide.model.ending import EndReason
from nodetide.model.node import NodeState
from nodetide.model.request import Attempt
from nodetide.model.status import ApplicationStatus, RequestStatus
from nodetide.templates.application import load_application

TITLE = "A master and its workers start all together, or not at all"


def play(stage: DemoStage) -> None:
    worker_type = stage.push("app_templates.yaml").templates["cruncher"].spec["types"][0]
    stage.cloud.sell_out(worker_type, left=1)
    request_id = stage.client.submit(*load_application(DATA / "app.yaml"))
    stage.passed(
        f"Submitted app.yaml: a master, then 3 workers, 2 of them essential. Only 1 {worker_type} is left",
        [request_id],
    )
    _see_it_queued_again(stage, request_id)
    stage.cloud.restock()
    stage.client.release("cruncher")  # After a rollback it would wait for minutes before it bought again.
    status = stage.until(lambda: stage.client.status(request_id), _is_whole, "every member to be ready")
    _check_order(stage, status)
    _check_user_data(stage, _application(status))

    stage.client.cancel(request_id, "the demo is over")
    status = stage.until(lambda: stage.client.status(request_id), lambda s: s.ended_at, "it to end")
    stage.check(_application(status).state is ApplicationState.TERMINATED, "it to be terminated", status)
    stage.passed("Cancelled it, and it is terminated", [status.message])


def _application(status: RequestStatus) -> ApplicationStatus:
    return status.application or ApplicationStatus(name="", state=ApplicationState.QUEUED)


def _see_it_queued_again(stage: DemoStage, request_id: str) -> None:
    status = stage.until(
        lambda: stage.client.status(request_id),
        lambda s: _application(s).state is ApplicationState.QUEUED and _application(s).requeued,
        "it to be queued again",
    )
    states = stage.states()
    ended = [
        n for n in status.nodes if n.reason is EndReason.ROLLED_BACK and states[n.machine_id] == "terminated"
    ]
    stage.check(ended and len(ended) == len(status.nodes), "all that started to be rolled back", status)
    stage.passed(
        f"Rolled back {' and '.join(node.member for node in ended)}, and queued it again, "
        f"in place {_application(status).queue_position}",
        [_application(status).requeued],
    )


def _is_whole(status: RequestStatus) -> bool:
    application = _application(status)
    ready = all(member.state is NodeState.CLAIMED for member in application.members)
    return application.state is ApplicationState.RUNNING and ready


def _check_order(stage: DemoStage, status: RequestStatus) -> None:
    members, instances = _application(status).members, stage.instances()
    nodes = {node.machine_id: node for node in status.nodes}
    master, *workers = (nodes[member.machine_id] for member in members)
    calls = stage.client.store.get_many(Attempt, (worker.purpose.attempt for worker in workers))
    in_order = master.ready_at and all(
        calls[worker.purpose.attempt].created_at >= master.ready_at for worker in workers
    )
    running = all(instances[member.machine_id]["State"]["Name"] == "running" for member in members)
    stage.check(in_order and running, "the workers to start once the master was ready", status)
    stage.passed(
        "Restocked the cloud and ended the wait. The workers were launched once the master was ready",
        (f"{m.name}  {m.machine_id}  {' '.join(m.endpoints)}".rstrip() for m in members),
    )


def _check_user_data(stage: DemoStage, application: ApplicationStatus) -> None:
    master, *workers = application.members
    line = f"export MASTER='{master.dns_name}'"
    for worker in workers:
        reply = stage.stack.client("ec2").describe_instance_attribute(
            InstanceId=worker.machine_id, Attribute="userData"
        )
        text = base64.b64decode(reply["UserData"].get("Value", "")).decode()
        stage.check(line in text.splitlines(), f"{line} in the user data of {worker.name}", text)

    def addresses() -> list[str]:
        reply = stage.stack.client("route53").list_resource_record_sets(
            HostedZoneId=stage.stack.settings.dns_zone
        )
        named = [item for item in reply["ResourceRecordSets"] if item["Name"].rstrip(".") == master.dns_name]
        return [record["Value"] for item in named for record in item["ResourceRecords"]]

    stage.until(addresses, [master.address].__eq__, "Route 53 to hold the master's address")
    stage.passed(
        f"The user data of all {len(workers)} workers holds the master's name, "
        f"which Route 53 maps to {master.address}",
        [line],
    )
