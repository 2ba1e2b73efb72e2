"""The lives of one region's machines. They are moto's own objects, so all its other calls see them."""

import time
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import count
from typing import Any

from moto.core.utils import utcnow
from moto.ec2.models import ec2_backends
from moto.ec2.models.instances import Instance, Reservation, StateReason
from moto.ec2.utils import convert_tag_spec, parse_user_data, random_reservation_id

from nodetide.local.cloud import attachments, storage
from nodetide.local.cloud.wire import AwsError, Data
from nodetide.local.cloud.world import World
from nodetide.model.machine import Market

CODES = {"pending": 0, "running": 16, "shutting-down": 32, "terminated": 48, "stopping": 64, "stopped": 80}
ENDED = ("shutting-down", "terminated")
MAX_SHUTDOWN = 0.5
SPOT_NOTICE = 120.0
STAYS_LISTED = 3600.0
RETIREMENTS = ("instance-retirement", "instance-stop")
BOOTED = "[    0.000000] Linux version 6.1.0 (an emulated machine)\r\n"
SHUT_DOWN = "[\x1b[0;32m  OK  \x1b[0m] Stopped a service.\r\n" * 40 + "[   60.000000] reboot: Power down\r\n"

_BY_SCHEDULE = ("Server.ScheduledStop", "Stopped due to scheduled retirement")
_BY_SHORTAGE = ("Server.InsufficientInstanceCapacity", "Insufficient capacity to satisfy instance request")
_BY_USER = ("Client.UserInitiatedShutdown", "User initiated shutdown")
_BY_ITSELF = ("Client.InstanceInitiatedShutdown", "Instance initiated shutdown")
_BY_SPOT = ("Server.SpotInstanceTermination", "Spot instance termination")


@dataclass(frozen=True, kw_only=True)
class MachineSpec:
    """A checked description of a machine."""

    data: Data  # In the shape of a launch template's data.
    machine_type: str
    subnet: Any
    market: Market
    token: str

    @property
    def zone(self) -> str:
        return str(self.subnet.availability_zone)


class Region:
    def __init__(self, world: World, account: str, name: str) -> None:
        self.world = world
        self.account = account
        self.name = name
        self.backend: Any = ec2_backends[account][name]
        vars(self.backend)["get_instance"] = self.instance  # moto's own searches every reservation.
        self.instances: dict[str, Any] = {}
        self.replies: dict[tuple[str, str], tuple[Data, Any]] = {}  # By action and client token.
        self.capacity_reservations: dict[str, Data] = {}
        self.placement_groups: dict[str, str] = {}  # Their strategies.
        self.seen: set[str] = set()
        self.stand_ins: set[str] = set()
        self._next: dict[str, tuple[float, Callable[[], None]]] = {}
        self._reclaims: dict[str, tuple[float, Callable[[], None]]] = {}
        self.checks: dict[str, dict[str, str]] = {}  # By machine: the status of each that is not "ok".
        self.events: dict[str, Data] = {}
        self._retirements: dict[str, tuple[float, Callable[[], None]]] = {}
        self._addresses = count()

    def instance(self, instance_id: str) -> Any:
        if instance_id not in self.instances:
            raise AwsError("InvalidInstanceID.NotFound", f"The instance ID '{instance_id}' does not exist")
        return self.instances[instance_id]

    def named(self, ids: Iterable[str]) -> list[Any]:
        if unknown := [id for id in ids if id not in self.instances]:
            raise AwsError(
                "InvalidInstanceID.NotFound", f"The instance IDs '{', '.join(unknown)}' do not exist"
            )
        found = [self.instances[id] for id in dict.fromkeys(ids)]
        self.check_zones({one.spec.zone for one in found})
        return found

    def check_zones(self, zones: Set[str]) -> None:
        if zones & self.world.zones_out:
            raise AwsError("Unavailable", "The server is overloaded and can't handle the request.", 503)

    def advance(self) -> None:
        now = time.monotonic()
        for timers in (self._reclaims, self._retirements, self._next):
            for instance_id in [instance_id for instance_id, (due, _) in timers.items() if due <= now]:
                timers.pop(instance_id)[1]()

    def new_reservation(self) -> Any:
        reservation = Reservation(random_reservation_id(), self.account)
        self.backend.reservations[reservation.id] = reservation
        return reservation

    def create(self, spec: MachineSpec, reservation: Any) -> Any:
        data = spec.data
        tags = convert_tag_spec(data.get("TagSpecifications", []))
        interfaces = attachments.interfaces_of(data)
        numbers = [next(self._addresses) for _ in interfaces]
        nics = [
            attachments.make_interface(
                self.backend,
                given,
                self.backend.get_subnet(given["SubnetId"]) if index and "SubnetId" in given else spec.subnet,
                numbers[index],
                len(interfaces) == 1,
                tags.get("network-interface", {}),
            )
            for index, given in enumerate(interfaces)
        ]
        user_data = data.get("UserData")
        instance: Any = Instance(  # type: ignore[abstract]
            self.backend,
            data["ImageId"],
            parse_user_data(user_data) if type(user_data) is str else user_data,
            [self.backend.get_security_group_from_id(group) for group in interfaces[0].get("Groups", [])],
            instance_type=spec.machine_type,
            region_name=self.name,
            placement=spec.zone,
            nics=[{"DeviceIndex": index, "NetworkInterfaceId": nic.id} for index, nic in enumerate(nics)],
            key_name=data.get("KeyName"),
            client_token=spec.token,
            lifecycle="spot" if spec.market is Market.SPOT else market_type(data) or None,
            ebs_optimized=data.get("EbsOptimized", False),
            metadata_options=data.get("MetadataOptions"),
            disable_api_termination=data.get("DisableApiTermination", False),
            disable_api_stop=data.get("DisableApiStop", False),
            ami_launch_index=len(reservation.instances),
        )
        instance.spec, instance.reservation, instance.number = spec, reservation, numbers[0]
        instance.console = instance.posted = ""  # All its output, and as of its last change of state.
        reservation.instances.append(instance)
        self.instances[instance.id] = instance
        self.backend.create_tags([instance.id], tags.get("instance", {}))
        attachments.attach_volumes(self.backend, instance, tags.get("volume", {}))
        self._boot(instance)
        return instance

    def start(self, instance: Any) -> None:
        if instance.state == "stopped":
            instance.launch_time = utcnow()
            instance.state_reason = StateReason()
            self.checks.pop(instance.id, None)  # It moves to another host.
            self.close_event(instance.id, "[Completed]")
            self._boot(instance, is_restart=True)

    def stop(self, instance: Any, why: tuple[str, str] = _BY_USER) -> None:
        if instance.state == "running":
            self._halt(instance, why)

    def shut_down(self, instance: Any) -> None:
        """From within. A spot machine of a one-time request cannot stop."""
        ends = instance.spec.data.get("InstanceInitiatedShutdownBehavior") == "terminate"
        if instance.state == "running":
            (self.terminate if ends or instance.lifecycle == "spot" else self.stop)(instance, _BY_ITSELF)

    def _halt(self, instance: Any, why: tuple[str, str]) -> None:
        self._wind_down(instance, "stopping", why, partial(self._enter, instance, "stopped"))

    def terminate(self, instance: Any, why: tuple[str, str] = _BY_USER) -> None:
        if instance.state not in ENDED:
            self._wind_down(instance, "shutting-down", why, partial(self._finish, instance))

    def warn(self, instance_id: str) -> None:
        detail = {"instance-id": instance_id, "instance-action": "terminate"}
        self._publish("EC2 Spot Instance Interruption Warning", detail)
        reclaim = partial(self.reclaim, instance_id)
        self._reclaims.setdefault(instance_id, (time.monotonic() + SPOT_NOTICE, reclaim))

    def reclaim(self, instance_id: str) -> None:
        self.terminate(self.instances[instance_id], _BY_SPOT)

    def schedule(self, instance_id: str, code: str, seconds: float) -> None:
        """It takes the place of the machine's earlier event, as when one is moved."""
        self._retirements.pop(instance_id, None)
        self.events[instance_id] = {
            "Code": code,
            "Description": "The instance is running on degraded hardware",
            "NotBefore": utcnow() + timedelta(seconds=seconds),
        }
        if code in RETIREMENTS:
            stop = partial(self.stop, self.instances[instance_id], _BY_SCHEDULE)
            self._retirements[instance_id] = (time.monotonic() + seconds, stop)

    def close_event(self, instance_id: str, how: str) -> None:
        """The event goes on being shown."""
        self._retirements.pop(instance_id, None)
        if (event := self.events.get(instance_id)) and not event["Description"].startswith("["):
            event["Description"] = f"{how} {event['Description']}"

    def remove(self, instance_id: str) -> None:
        if instance := self.instances.pop(instance_id, None):
            instance.reservation.instances.remove(instance)
            self._next.pop(instance_id, None)
            self._reclaims.pop(instance_id, None)
            self._retirements.pop(instance_id, None)

    def _boot(self, instance: Any, is_restart: bool = False) -> None:
        self._enter(instance, "pending")
        if not self.world.take(
            instance.spec.machine_type, instance.spec.zone, instance.spec.market, late=True
        ):
            give_up = partial(self._halt if is_restart else self.terminate, instance, _BY_SHORTAGE)
            self._after(self.world.boot_seconds(), instance, give_up)
        elif instance.image_id not in self.world.dead_images:
            self._after(self.world.boot_seconds(), instance, partial(self._run, instance))

    def _run(self, instance: Any) -> None:
        instance.console += BOOTED
        self._enter(instance, "running")
        if failure := self.world.failing_images.get(instance.image_id):
            instance.console += failure
            self._after(self.world.boot_seconds(), instance, partial(self.shut_down, instance))

    def _wind_down(self, instance: Any, state: str, why: tuple[str, str], then: Callable[[], None]) -> None:
        instance.state_reason = StateReason(": ".join(why), why[0])
        instance.console += SHUT_DOWN if instance.state == "running" else ""
        self._enter(instance, state)
        self._after(min(self.world.boot_seconds(), MAX_SHUTDOWN), instance, then)

    def _finish(self, instance: Any) -> None:
        reason = instance.state_reason
        instance.terminate()
        instance.state_reason = reason
        if reserved := self.capacity_reservations.get(reservation_id(instance.spec.data)):
            reserved["AvailableInstanceCount"] += 1
        self._enter(instance, "terminated")
        self._after(STAYS_LISTED, instance, partial(self.remove, instance.id))
        request = instance.spec.data.get("InstanceMarketOptions", {}).get("SpotOptions", {})
        if request.get("SpotInstanceType") == "persistent":
            self.create(instance.spec, self.new_reservation())

    def _after(self, seconds: float, instance: Any, step: Callable[[], None]) -> None:
        self._next[instance.id] = (time.monotonic() + seconds, step)

    def _enter(self, instance: Any, state: str) -> None:
        instance.instance_state.name, instance.instance_state.code = state, CODES[state]
        instance.posted = instance.console
        self._publish("EC2 Instance State-change Notification", {"instance-id": instance.id, "state": state})

    def _publish(self, detail_type: str, detail: Data) -> None:
        account = self.account
        arn = f"arn:{self.backend.partition}:ec2:{self.name}:{account}:instance/{detail['instance-id']}"
        storage.publish(account, self.name, detail_type, arn, detail)


def market_type(data: Data) -> str:
    return str(data.get("InstanceMarketOptions", {}).get("MarketType", ""))


def reservation_id(data: Data) -> str:
    target = data.get("CapacityReservationSpecification", {}).get("CapacityReservationTarget", {})
    return str(target.get("CapacityReservationId", ""))
