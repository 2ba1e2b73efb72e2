"""The mock's images, of all four kinds, each in the shape that its own API gives."""

from dataclasses import dataclass, field

from tests.contract.azure_vm.validation import LOCATION, SUBSCRIPTION, ArmError, require

UBUNTU = "Canonical:ubuntu-24_04-lts:server"
WINDOWS_SERVER = "MicrosoftWindowsServer:WindowsServer:2022-datacenter-g2"
_REGIONAL = f"/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute/locations/{LOCATION}"


@dataclass
class Version:
    luns: tuple[int, ...] = ()
    excluded: bool = False
    region: str = "West Europe"
    size: int | None = None  # Of each of its disks, if it tells.


@dataclass
class Image:
    name: str  # As a template has it, less the version.
    versions: dict[str, Version] = field(default_factory=lambda: {"1.0.0": Version()})
    system: str = "Linux"
    state: str = "Generalized"
    generation: str = "V2"
    plan: dict | None = None

    @property
    def path(self):
        if ":" in self.name:
            return _REGIONAL + "/publishers/{}/artifacttypes/vmimage/offers/{}/skus/{}".format(
                *self.name.split(":")
            )
        return self.name if self.name.startswith("/subscriptions/") else _REGIONAL + self.name

    @property
    def in_gallery(self):
        return "galleries/" in self.name.lower()

    def number(self, name):
        """Of the version that a create gets for this name, if it gets one."""
        here = {key: one for key, one in self.versions.items() if one.region == "West Europe"}
        if name == "latest":
            usable = (key for key, one in here.items() if not one.excluded)
            name = max(usable, key=lambda key: [*map(int, key.split("."))], default="")
        return name if name in here else None

    def shown(self, rest):
        """`rest` is what follows its own path."""
        if rest == "/versions":
            if self.in_gallery:
                return {"value": [self._version(name) for name in self.versions]}
            return [{"name": name, "location": LOCATION} for name in self.versions]
        if rest:
            return self._version(rest.removeprefix("/versions/"))
        system = {"osType": self.system, "osState": self.state}
        if self.in_gallery:
            return {"properties": system | {"hyperVGeneration": self.generation, "purchasePlan": self.plan}}
        [only] = self.versions.values()
        storage = {"osDisk": system, "dataDisks": [{"lun": lun} for lun in only.luns]}
        return {
            "location": only.region,
            "properties": {"storageProfile": storage, "hyperVGeneration": self.generation},
        }

    def _version(self, name):
        if (version := self.versions.get(name)) is None:
            raise ArmError(404, "NotFound", "Artifact: VMImage was not found.")
        size = {"sizeInGB" if self.in_gallery else "sizeInGb": version.size} if version.size else {}
        disks = {"dataDiskImages": [{"lun": lun} | size for lun in version.luns]}
        if not self.in_gallery:
            properties = disks | {"osDiskImage": {"operatingSystem": self.system} | size, "plan": self.plan}
            properties |= {"hyperVGeneration": self.generation, "architecture": "x64"}
        elif self.name.startswith("/subscriptions/"):
            publishing = {"excludeFromLatest": version.excluded, "targetRegions": [{"name": version.region}]}
            properties = {"storageProfile": disks, "publishingProfile": publishing}
        else:
            properties = {"storageProfile": disks, "excludeFromLatest": version.excluded}
        return {"name": name, "location": version.region, "properties": properties}


class Images(list):
    def __init__(self):
        super().__init__([Image(UBUNTU), Image(WINDOWS_SERVER, system="Windows")])

    def answer(self, call):
        for image in self:
            if f"{call.path}/".lower().startswith(f"{image.path}/".lower()):
                version = "2024-03-03" if image.in_gallery else "2025-04-01"
                require(call.query == {"api-version": version}, call.path, "InvalidApiVersionParameter")
                return image.shown(call.path[len(image.path) :].lower())
        raise ArmError(404, "ResourceNotFound" if "/resourceGroups/" in call.path else "NotFound")

    def resolve(self, reference):
        """The version that a create gets, and its number. A managed image has none."""
        if "offer" in reference:
            name, version = "{publisher}:{offer}:{sku}".format(**reference).lower(), reference["version"]
        else:
            name, _, version = next(iter(reference.values())).lower().partition("/versions/")
        for image in self:
            if image.name.lower() == name and (number := image.number(version or "latest")):
                return image.versions[number], number if image.in_gallery or ":" in name else None
        code = "PlatformImageNotFound" if "offer" in reference else "GalleryImageNotFound"
        raise ArmError(404, code, f"The image {name} is not available in {LOCATION}.")
