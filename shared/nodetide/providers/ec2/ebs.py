"""What EBS volumes use, in the units of the price list. Pure."""

from collections import Counter
from collections.abc import Iterable

from nodetide.model.machine import refused
from nodetide.providers.ec2.lookups import Data

# By volume type: the list's name for each charge, the setting that it counts, and from and to how much.
_CHARGES: dict[str, tuple[tuple[str, str, int, int | None], ...]] = {
    **{kind: ((f"VolumeUsage.{kind}", "VolumeSize", 0, None),) for kind in ("gp2", "st1", "sc1")},
    "standard": (("VolumeUsage", "VolumeSize", 0, None),),
    "gp3": (
        ("VolumeUsage.gp3", "VolumeSize", 0, None),
        ("VolumeP-IOPS.gp3", "Iops", 3000, None),
        ("VolumeP-Throughput.gp3", "Throughput", 125, None),
    ),
    "io1": (("VolumeUsage.piops", "VolumeSize", 0, None), ("VolumeP-IOPS.piops", "Iops", 0, None)),
    "io2": (
        ("VolumeUsage.io2", "VolumeSize", 0, None),
        ("VolumeP-IOPS.io2", "Iops", 0, 32_000),
        ("VolumeP-IOPS.io2.tier2", "Iops", 32_000, 64_000),
        ("VolumeP-IOPS.io2.tier3", "Iops", 64_000, None),
    ),
}
TYPES = tuple(_CHARGES)


def usage(volumes: Iterable[Data]) -> Counter[str]:
    """In GiB, IOPS and MiB/s, by the name of each charge. Raises Refused."""
    used: Counter[str] = Counter()
    for volume in volumes:
        if (kind := volume.get("VolumeType", "gp2")) not in _CHARGES:
            raise refused(f"nodetide does not know how {kind} volumes are charged")
        if not volume.get("VolumeSize"):
            raise refused("a volume has no VolumeSize, and takes that of its snapshot")
        for name, setting, free, most in _CHARGES[kind]:
            given = volume.get(setting, 0)
            used[name] += max(0, min(given, most or given) - free)
    return +used
