"""EC2's replies, in our words. Pure."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

from nodetide.model.errors import Unavailable
from nodetide.model.machine import (
    GONE,
    HALTED,
    Choice,
    Launched,
    Machine,
    MachineState,
    Market,
    Refusal,
    RefusalKind,
    Shutdown,
    Tag,
)
from nodetide.model.record import changed
from nodetide.providers.aws import KINDS
from nodetide.providers.ec2.lookups import BLOCK, Data, is_named
from nodetide.providers.ec2.parameters import Ec2Parameters
from nodetide.providers.ec2.recipe import is_primary
from nodetide.providers.ec2.values import present

BlockEnds = Callable[[], Mapping[str, float | None]]  # By the id of the reservation.

_STATES = {state.value: state for state in MachineState if state is not MachineState.FAILED}
_SUBNET_TO_BLAME = ("InsufficientFreeAddressesInSubnet", "InvalidSubnet")
_RECLAIMED = ("Server.SpotInstanceTermination", "Server.SpotInstanceShutdown")
FROM_WITHIN = "Client.InstanceInitiatedShutdown"
REFUSED_LATE = {
    "Server.InsufficientInstanceCapacity": RefusalKind.CAPACITY,
    "Client.VolumeLimitExceeded": RefusalKind.QUOTA,
}

# A fleet's launch template is ours and was just made sure of, so EC2 is only slow to show it.
_NOT_VISIBLE_YET = ("InvalidLaunchTemplateName.NotFoundException", "InvalidLaunchTemplateId.NotFound")
# Inside a fleet's reply these are definite, as they are not when they fail the whole call.
_PASSING = ("InternalError", "InternalFailure", "ServiceUnavailable", "Unavailable", *_NOT_VISIBLE_YET)


def machine(stack: str, instance: Data, block_ends: BlockEnds = dict) -> Machine:
    tags = _tags(instance.get("Tags", []))
    cpus, reason = instance.get("CpuOptions", {}), instance.get("StateReason", {})
    market = Market.ON_DEMAND if "InstanceType" in instance else None
    address, *others = _addresses(instance) or [""]
    state = _STATES.get(instance.get("State", {}).get("Name"), MachineState.UNKNOWN)
    is_in_block = instance.get("InstanceLifecycle") == BLOCK and state not in GONE
    return Machine(
        id=instance["InstanceId"],
        ends_at=block_ends().get(_reservation_of(instance)) if is_in_block else None,
        state=state,
        ours=tags.get(Tag.STACK) == stack,
        original=_is_original(instance.get("ClientToken"), tags),
        tags=tags,
        name=instance.get("PrivateDnsName", ""),
        address=address,
        other_addresses=tuple(others),
        public_name=instance.get("PublicDnsName", ""),
        public_address=instance.get("PublicIpAddress", ""),
        machine_type=instance.get("InstanceType", ""),
        image=instance.get("ImageId", ""),
        zone=instance.get("Placement", {}).get("AvailabilityZone", ""),
        market=Market.SPOT if instance.get("InstanceLifecycle") == "spot" else market,
        vcpus=cpus.get("CoreCount", 0) * cpus.get("ThreadsPerCore", 0),
        cores=cpus.get("CoreCount", 0),
        launched_at=instance["LaunchTime"].timestamp() if "LaunchTime" in instance else None,
        halted_at=_halted_at(instance.get("StateTransitionReason", ""))
        if state in (*GONE, *HALTED)
        else None,
        reclaimed=reason.get("Code") in _RECLAIMED,
        shutdown=shutdown(state, reason.get("Code", "")),
        # A new instance has the reason "pending", which says nothing.
        detail=reason.get("Message", "") if reason.get("Code") != "pending" else "",
        refusal=late_refusal(state, reason.get("Code", ""), reason.get("Message", "")),
    )


def _halted_at(transition: str) -> float | None:
    """From such as "User initiated (2026-05-06 07:08:09 GMT)". Not every reason has a time."""
    with contextlib.suppress(ValueError):
        return datetime.strptime(f"{transition.rpartition('(')[2]}Z", "%Y-%m-%d %H:%M:%S GMT)%z").timestamp()
    return None


def shutdown(state: MachineState, code: str) -> Shutdown | None:
    return Shutdown.WITHIN if code == FROM_WITHIN and state in (*GONE, *HALTED) else None


def late_refusal(state: MachineState, code: str, message: str) -> Refusal | None:
    """EC2 terminates a new machine that it cannot make, and stops again one that it cannot start."""
    if code not in REFUSED_LATE or state not in (*GONE, *HALTED):
        return None
    return Refusal(kind=REFUSED_LATE[code], message=message or code, may_be_old=state in HALTED)


def _reservation_of(instance: Data) -> str:
    """A stopped machine only has its target."""
    target = instance.get("CapacityReservationSpecification", {}).get("CapacityReservationTarget", {})
    return str(instance.get("CapacityReservationId") or target.get("CapacityReservationId", ""))


def _addresses(instance: Data) -> list[str]:
    """The machine's own first: that of its primary interface, and IPv4 if that has one."""
    found = [instance.get("PrivateIpAddress"), instance.get("Ipv6Address")]
    interfaces = instance.get("NetworkInterfaces", [])
    for one in sorted(interfaces, key=lambda one: not is_primary(one.get("Attachment", {}))):
        found += [
            one.get("PrivateIpAddress"),
            *(v6.get("Ipv6Address") for v6 in one.get("Ipv6Addresses", [])),
        ]
    return list(dict.fromkeys(filter(None, found)))


def _is_original(client_token: str | None, tags: dict[str, str]) -> bool | None:
    """RunInstances keeps our token. A fleet gives its machines tokens of its own, and a reserved tag."""
    if client_token is None or Tag.TOKEN not in tags:
        return None
    # An Auto Scaling group launches through fleets too. Nobody can write a tag that starts with aws:.
    in_a_fleet = "aws:ec2:fleet-id" in tags and "aws:autoscaling:groupName" not in tags
    return client_token == tags[Tag.TOKEN] or client_token.startswith("fleet-") or in_a_fleet


def from_run_instances(stack: str, frozen: Ec2Parameters, reply: Data) -> Launched:
    choice = frozen.choices[0]
    seen = [machine(stack, instance) for instance in reply.get("Instances", [])]
    if not seen:
        raise Unavailable("RunInstances gave neither an instance nor an error")
    tags = _instance_tags(frozen)
    machines = tuple(
        changed(one, ours=True, original=True, tags=tags | one.tags, vcpus=one.vcpus or choice.vcpus)
        for one in seen
    )
    # A short reply gives no reason. The call for the rest gets either machines or the real one.
    return Launched(machines=machines)


def from_fleet(frozen: Ec2Parameters, reply: Data) -> Launched:
    tags = _instance_tags(frozen)
    machines = []
    for group in reply.get("Instances", []):
        override = _override(group) | present(InstanceType=group.get("InstanceType"))
        fitting = _concerned(frozen.choices, override)
        known = fitting[0] if len(fitting) == 1 else Choice(machine_type="")
        machines += [
            Machine(
                id=machine_id,
                state=MachineState.PENDING,
                ours=True,
                original=True,
                tags=tags,
                machine_type=override.get("InstanceType", ""),
                zone=known.zone or override.get("AvailabilityZone", ""),
                market=frozen.choices[0].market,
                vcpus=known.vcpus,
            )
            for machine_id in group.get("InstanceIds", [])
        ]
    errors = reply.get("Errors", [])
    if not machines and not errors:
        raise Unavailable("CreateFleet gave neither an instance nor an error")
    return Launched(machines=tuple(machines), refusals=tuple(_refusals(frozen.choices, errors)))


def whole_call_refused(frozen: Ec2Parameters, refusal: Refusal, code: str) -> Launched:
    if frozen.launch_templates and code in _NOT_VISIBLE_YET:
        refusal = changed(refusal, kind=RefusalKind.TRANSIENT)
    if refusal.kind in (RefusalKind.QUOTA, RefusalKind.TRANSIENT):
        return Launched(refusals=(refusal,))
    blamed, cause = frozen.choices, refusal.message.partition("choosing")[0]  # The rest names good zones.
    for field in ("machine_type", "subnet", "zone"):  # One bad override can fail a whole fleet.
        blamed = tuple(one for one in blamed if is_named(getattr(one, field), cause)) or blamed
    return Launched(refusals=tuple(_about(one, refusal, code) for one in blamed))


def _refusals(choices: Sequence[Choice], errors: list[Data]) -> list[Refusal]:
    by_choice: dict[Choice, Refusal] = {}
    for error in errors:
        code = error.get("ErrorCode", "")
        kind = KINDS.get(code, RefusalKind.TRANSIENT if code in _PASSING else RefusalKind.PERMANENT)
        refusal = Refusal(kind=kind, message=f"{code}: {error.get('ErrorMessage', '')}")
        for choice in _concerned(choices, _override(error)) or choices:
            if choice not in by_choice or kind is RefusalKind.PERMANENT:
                by_choice[choice] = _about(choice, refusal, code)
    return list(by_choice.values())


def _override(entry: Data) -> Data:
    return dict(entry.get("LaunchTemplateAndOverrides", {}).get("Overrides", {}))


def _concerned(choices: Sequence[Choice], override: Data) -> list[Choice]:
    def fits(choice: Choice) -> bool:
        ours = present(InstanceType=choice.machine_type, SubnetId=choice.subnet, AvailabilityZone=choice.zone)
        return all(override.get(key, value) == value for key, value in ours.items())

    return list(filter(fits, choices))


def _about(choice: Choice, refusal: Refusal, code: str) -> Refusal:
    if refusal.kind is RefusalKind.PERMANENT and not choice.zone and "Availability Zone" in refusal.message:
        refusal = changed(refusal, kind=RefusalKind.CAPACITY)  # EC2 picked that zone, and may pick another.
    subnet = choice.subnet if code.startswith(_SUBNET_TO_BLAME) else ""
    return changed(refusal, machine_type=choice.machine_type, zone=choice.zone, subnet=subnet)


def _instance_tags(frozen: Ec2Parameters) -> dict[str, str]:
    return next(
        _tags(one["Tags"]) for one in frozen.call["TagSpecifications"] if one["ResourceType"] == "instance"
    )


def _tags(listed: list[Data]) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in listed if "Key" in tag}
