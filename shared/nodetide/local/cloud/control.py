"""Steers an embedded cloud that runs in another process."""

from typing import Any

import urllib3

from nodetide.model.errors import BadInput, Unavailable

PREFIX = "/_nodetide/"


class CloudControl:
    """The controls of `EmbeddedCloud`, over HTTP."""

    def __init__(self, endpoint: str) -> None:
        self.endpoint = endpoint

    def sell_out(
        self,
        machine_type: str | None = None,
        zone: str | None = None,
        market: str | None = None,
        left: int = 0,
        late: bool = False,
    ) -> None:
        """Leave room for only `left` more machines of this kind. None means any.

        With `late`, further launches are accepted, and their machines end before they run.
        """
        self._control("sell_out", machine_type=machine_type, zone=zone, market=market, left=left, late=late)

    def restock(self) -> None:
        self._control("restock")

    def never_boot(self, image_id: str, on: bool = True) -> None:
        """Machines launched from this image from now on stay pending."""
        self._control("never_boot", image_id=image_id, on=on)

    def fail_boot(
        self, image_id: str, step: str = "mounts", cause: str = "no answer from the server", on: bool = True
    ) -> None:
        """Machines launched from this image from now on print that this step failed, and power off."""
        self._control("fail_boot", image_id=image_id, step=step, cause=cause, on=on)

    def write_console(self, instance_id: str, text: str) -> None:
        """Add to a machine's console output, as its boot script would."""
        self._control("write_console", instance_id=instance_id, text=text)

    def warn_spot(self, instance_id: str) -> None:
        """Send the interruption warning now, and reclaim the machine two minutes later."""
        self._control("warn_spot", instance_id=instance_id)

    def reclaim(self, instance_id: str) -> None:
        self._control("reclaim", instance_id=instance_id)

    def kill(self, instance_id: str) -> None:
        """Terminate a machine, as another user of the account would."""
        self._control("kill", instance_id=instance_id)

    def power_off(self, instance_id: str) -> None:
        """Shut a machine down from within, as its watchdog would."""
        self._control("power_off", instance_id=instance_id)

    def set_check(self, instance_id: str, check: str = "system", status: str = "impaired") -> None:
        """Give a machine's `system`, `instance` or `attached-ebs` status check this result."""
        self._control("set_check", instance_id=instance_id, check=check, status=status)

    def schedule_event(self, instance_id: str, seconds: float, code: str = "instance-retirement") -> None:
        """Schedule a machine's event, or move it. A retirement stops the machine when its time comes."""
        self._control("schedule_event", instance_id=instance_id, seconds=seconds, code=code)

    def cancel_event(self, instance_id: str) -> None:
        self._control("cancel_event", instance_id=instance_id)

    def zone_outage(self, zone: str, on: bool = True) -> None:
        """Reads and changes of machines fail, unless they name only machines in other zones."""
        self._control("zone_outage", zone=zone, on=on)

    def set_price(
        self, machine_type: str, amount: float, market: str = "spot", zone: str | None = None
    ) -> None:
        """Move the price of an hour under Linux, in dollars, in one zone or in all."""
        self._control("set_price", machine_type=machine_type, amount=amount, market=market, zone=zone)

    def price_outage(self, on: bool = True) -> None:
        """The price list and the spot history fail."""
        self._control("price_outage", on=on)

    def forget(self, id: str, zone: str | None = None, on: bool = True) -> None:
        """This id or name does not exist, or this type not in `zone`. A machine vanishes without an event."""
        self._control("forget", id=id, zone=zone, on=on)

    def _control(self, name: str, **arguments: Any) -> None:
        url = self.endpoint.rstrip("/") + PREFIX + name
        try:
            reply = urllib3.request("POST", url, json=arguments, timeout=30, retries=False)
        except urllib3.exceptions.HTTPError as error:
            raise Unavailable(f"cannot reach the local cloud at {self.endpoint}: {error}") from error
        if reply.status == 422:
            raise BadInput(reply.data.decode(errors="replace"))
        if reply.status != 204:
            raise Unavailable(
                f"{self.endpoint} answered {reply.status}; only the embedded cloud can be steered"
            )
