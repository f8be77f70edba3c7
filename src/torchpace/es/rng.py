"""The state of torch's global random generators."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True, eq=False)
class RngState:
    device: torch.device
    states: list[torch.Tensor]  # the CPU's, then the device's if it is another

    @classmethod
    def now(cls, device: torch.device) -> "RngState":
        states = [torch.get_rng_state()]
        if device.type != "cpu":
            states.append(torch.get_device_module(device).get_rng_state(device))
        return cls(device, states)

    @classmethod
    def seeded(cls, device: torch.device, seed: int) -> "RngState":
        places = dict.fromkeys([torch.device("cpu"), device])
        return cls(device, [torch.Generator(at).manual_seed(seed).get_state() for at in places])

    def restore(self) -> None:
        torch.set_rng_state(self.states[0])
        if self.device.type != "cpu":
            torch.get_device_module(self.device).set_rng_state(self.states[1], self.device)

    def are_current(self) -> bool:
        return all(map(torch.equal, self.states, RngState.now(self.device).states))
