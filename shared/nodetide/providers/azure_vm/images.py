"""What a template's image is, and whether it still exists. Azure has four kinds, each at its own address."""

import logging
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from nodetide.model.machine import refused
from nodetide.providers.azure_vm.arm import GALLERIES, IMAGES, ArmRefusal, Calls
from nodetide.providers.azure_vm.observations import Reply, exact_image, region
from nodetide.providers.azure_vm.settings import AzureVmSpec

log = logging.getLogger(__name__)


class Image(NamedTuple):
    """An empty field is one that Azure did not give."""

    exact: str = ""  # Its name, with the version that a launch would get.
    system: str = ""  # linux or windows.
    specialized: bool = False
    generation: str = ""
    architecture: str = ""
    plan: str = ""  # publisher:product:name, if it has terms.
    luns: tuple[int, ...] = ()  # Of the data disks that it passes down.
    root_size: int = 0  # In GiB.
    data_sizes: Mapping[int, int] = {}  # By LUN.


class _Disk(Reply, frozen=True):
    lun: int = 0
    os_type: str = ""
    os_state: str = ""
    operating_system: str = ""
    # Each kind of image spells its size in its own way.
    in_gallery: int | None = msgspec.field(name="sizeInGB", default=None)
    in_marketplace: int | None = msgspec.field(name="sizeInGb", default=None)
    elsewhere: int | None = msgspec.field(name="diskSizeGB", default=None)

    @property
    def size(self) -> int:
        return self.in_gallery or self.in_marketplace or self.elsewhere or 0


class _ImageStorage(Reply, frozen=True):
    os_disk: _Disk = _Disk()
    os_disk_image: _Disk = _Disk()
    data_disks: list[_Disk] | None = None
    data_disk_images: list[_Disk] | None = None


class _Plan(Reply, frozen=True):
    publisher: str = ""
    product: str = ""
    name: str = ""


class _Region(Reply, frozen=True):
    name: str
    exclude_from_latest: bool = False


class _Publishing(Reply, frozen=True):
    exclude_from_latest: bool = False
    target_regions: list[_Region] | None = None


class _Properties(Reply, frozen=True):
    """Of an image, a gallery's definition or a version. Each has only some."""

    provisioning_state: str = ""
    os_type: str = ""
    os_state: str = ""
    generation: str = msgspec.field(name="hyperVGeneration", default="")
    architecture: str = ""
    plan: _Plan | None = None
    purchase_plan: _Plan | None = None
    os_disk_image: _Disk = _Disk()
    data_disk_images: list[_Disk] | None = None
    storage_profile: _ImageStorage = _ImageStorage()
    exclude_from_latest: bool = False
    publishing_profile: _Publishing = _Publishing()


class _Resource(Reply, frozen=True):
    name: str = ""
    location: str = ""
    properties: _Properties = _Properties()

    @property
    def number(self) -> list[int]:
        return [int(part) for part in re.findall("[0-9]+", self.name)]

    def is_in(self, location: str) -> bool:
        places = [place.name for place in self.properties.publishing_profile.target_regions or ()]
        return location in map(region, places or [self.location or location])

    def may_be_latest(self, location: str) -> bool:
        publishing = self.properties.publishing_profile
        here = [place for place in publishing.target_regions or () if region(place.name) == location]
        is_excluded = self.properties.exclude_from_latest or publishing.exclude_from_latest
        is_excluded |= any(place.exclude_from_latest for place in here)
        is_made = self.properties.provisioning_state not in ("Creating", "Failed", "Deleting")
        return is_made and self.is_in(location) and not is_excluded


def name(spec: AzureVmSpec) -> str:
    """As the template has it."""
    parts = ("publisher", "offer", "sku", "version") if "offer" in spec.image else spec.image
    return ":".join(spec.image[part] for part in parts)


def read(calls: Calls, spec: AzureVmSpec) -> Image | None:
    """None if the region has no such image. A launch needs no right to read it, so nothing may be known."""
    try:
        return _read(calls, spec.image)
    except ArmRefusal as error:
        if error.status == 404:
            return None
        if error.status != 403:
            raise
        log.warning("the image %s is not checked: %s", name(spec), error)
        return Image(exact=exact_image(spec.image))


def check(image: Image, spec: AzureVmSpec) -> None:
    """Azure would accept some of these, and bill for a machine that never comes up."""
    what, system = f"the image {name(spec)}", "windows" if spec.windows else "linux"
    if image.specialized:
        raise refused(f"{what} is specialized, so it takes no name, login or script; use a generalized one")
    if image.system not in ("", system):
        raise refused(f"{what} is for {image.system}; set osType to {image.system}")
    if image.plan and not spec.plan:
        raise refused(f"{what} has terms; accept them, and set imagePlan to {image.plan}")


def _read(calls: Calls, reference: dict[str, str]) -> Image | None:
    location = calls.account.location
    regional = calls.everywhere(f"Microsoft.Compute/locations/{location}")
    if "offer" in reference:
        sku = "/publishers/{publisher}/artifacttypes/vmimage/offers/{offer}/skus/{sku}".format(**reference)
        path, version = quote(f"{regional}{sku}/versions"), reference["version"]
        if version.lower() == "latest":
            version = _highest(calls.get(IMAGES, path, list[_Resource]) or [])
        found = calls.get(IMAGES, f"{path}/{quote(version)}", _Resource) if version else None
        exact = exact_image(reference | {"exactVersion": version})
        return _image(exact, found.properties, found.properties) if found else None
    [id] = reference.values()
    path = quote(id if "id" in reference else regional + id)
    if "galleries/" not in path.lower().rpartition("/providers/")[2]:
        found = calls.get(IMAGES, path, _Resource)
        is_here = found and found.is_in(location)
        return (
            _image(exact_image(reference), found.properties, found.properties) if found and is_here else None
        )
    path, version = [*re.split("(?i)/versions/(?=[^/]+$)", path), "latest"][:2]
    if (definition := calls.get(GALLERIES, path, _Resource)) is None:
        return None
    if version.lower() == "latest":
        versions = calls.pages(GALLERIES, f"{path}/versions", _Resource)
        version = _highest([one for one in versions if one.may_be_latest(location)])
    found = calls.get(GALLERIES, f"{path}/versions/{quote(version)}", _Resource) if version else None
    exact = exact_image(reference | {"exactVersion": version})
    return _image(exact, definition.properties, found.properties) if found and found.is_in(location) else None


def _highest(versions: list[_Resource]) -> str:
    return max(versions, key=lambda one: one.number, default=_Resource()).name


def _image(exact: str, definition: _Properties, version: _Properties) -> Image:
    storage, plan = version.storage_profile, definition.plan or definition.purchase_plan
    disks = version.data_disk_images or storage.data_disk_images or storage.data_disks or ()
    return Image(
        exact=exact,
        system=(
            definition.os_type or storage.os_disk.os_type or version.os_disk_image.operating_system
        ).lower(),
        specialized="Specialized" in (definition.os_state, storage.os_disk.os_state),
        generation=definition.generation,
        architecture=definition.architecture,
        plan=f"{plan.publisher}:{plan.product}:{plan.name}" if plan and plan.name else "",
        luns=tuple(disk.lun for disk in disks),
        root_size=storage.os_disk.size or storage.os_disk_image.size or version.os_disk_image.size,
        data_sizes={disk.lun: disk.size for disk in disks},
    )
