"""A cloud like Azure's or OpenStack's: no client tokens, no trace of what has ended, and late refusals."""

from nodetide.model.machine import Launched, MachineState, Traits
from nodetide.model.record import changed
from tests.simulation.cloud import SimCloud, sold_out


class NamedCloud(SimCloud):
    traits = Traits(
        reads_consoles=True,
        forgets_ended=True,
        deletes_reclaimed=True,
        deletes_refused=True,
        replay_recreates=True,
    )
    refuses_restarts = False
    tells_times = False
    takes_minimum = False

    def last_shortages(self, choices):
        return {one: self.kernel.now() - at for one in choices if (at := self.ran_out_at.get(one))}

    def launch(self, parameters):
        made, refusals = self._answers.get(parameters["token"], (None, ()))
        if made is None:
            return super().launch(parameters)
        for machine in made:
            if machine.state is MachineState.TERMINATED:  # Its name is free, so it is made again.
                self.faults.count("deleted machine made again")
                self._boot(machine)
                self.on_launch([machine])
        return Launched(machines=tuple(machine.story[-1][1] for machine in made), refusals=refusals)

    def _is_short_late(self, machine):
        # The chance is that of a partial launch, which is how this cloud would otherwise be short.
        return self.faults.strikes("partial launch") or super()._is_short_late(machine)

    def _refuse(self, machine):
        if machine.state is not MachineState.PENDING:
            return
        self.ran_out_at[machine.choice] = self.kernel.now()
        if self.rng.random() < 0.5:  # As CycleCloud does.
            self.faults.count("refused machine deleted")
            self.enter(machine, MachineState.TERMINATED)
        else:
            shown = changed(machine.story[-1][1], state=MachineState.FAILED, refusal=sold_out(machine.choice))
            machine.story.append((self.kernel.time, shown))

    def enter(self, machine, state):
        # One that has come and gone with no record cannot be known of, any more than one that is hidden.
        machine.late |= state is MachineState.TERMINATED and not self.is_recorded(machine)
        super().enter(machine, state)

    def _read(self, machines):
        return [shown for shown in super()._read(machines) if shown.state is not MachineState.TERMINATED]

    def _read_by_id(self, machines):
        """Never behind."""
        return [machine.story[-1][1] for machine in machines if machine.state is not MachineState.TERMINATED]

    def _named(self, ids):
        return self._reach(self.machines[id] for id in ids)
