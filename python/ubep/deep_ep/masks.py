"""`enable_shrink`: DeepEP's mask of ranks, as the excluded ranks of elastic groups.

In DeepEP each rank masks a peer by itself, and goes on in the same call. Here the survivors agree,
and give up the rounds in flight. They may have stopped in different calls, so they number their
calls, and all go on from the latest.
"""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import TypeVar

import torch
import torch.distributed as dist

from ubep import libubep
from ubep.deep_ep import counts
from ubep.deep_ep.channels import Channels
from ubep.deep_ep.group import EngineGroup
from ubep.deep_ep.rounds import Channel, Hook
from ubep.errors import BadInput, Broken, LostExpert, Mismatch, Timeout
from ubep.torch import Config, Seat
from ubep.torch.config import whole_number

_Result = TypeVar("_Result")

_FAULTS = (Timeout, Mismatch)  # the second is how a slow rank learns that it was masked
_WORDS = libubep.HANDLE_BYTES // 8


class ShrinkingChannels(Channels):
    """Ranks meet in a small elastic group, since the store may have ended with one of them."""

    def __init__(self, process_group: dist.ProcessGroup | None, use_fabric: bool) -> None:
        super().__init__(process_group, use_fabric)
        config = dataclasses.replace(
            counts.config_for(self.peers.ranks, torch.int64, _WORDS),
            elastic=True,
            timeout_ms=self._call_timeout_ms,
            sharing="fabric" if use_fabric else None,
        )
        uses_cuda = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
        self._forum = EngineGroup(config, self.peers, "cuda" if uses_cuda else "cpu")
        self.queues = self._forum.queues
        self.masked: set[int] = set()
        self._is_changed = False  # by the caller, and the groups have yet to follow
        self._fault: Broken | None = None  # that the ranks have yet to recover from
        self._is_left_out = False  # it could not agree with the others, and masks them all
        self._calls = self._resumes_at = 0
        self._masked_ranks = torch.empty(0, dtype=torch.int64)
        self._held: list[Channel] = []  # by graphs alone

    # ---- set-up among the survivors ----

    def gather(self, numbers: list[int], device: torch.device) -> list[list[int]]:
        self._check_usable()
        if self._forum.is_capturing():
            raise BadInput("a new shape needs one round before the capture of a CUDA graph")
        own = torch.zeros(self.peers.ranks, _WORDS, dtype=torch.int64)
        own[:, : len(numbers)] = torch.tensor(numbers)
        return counts.swap(self._forum, own.to(self._forum.device))[: len(numbers)]

    def _connect(self, config: Config, device: torch.device) -> EngineGroup:
        if not config.elastic:
            return super()._connect(config, device)
        group = EngineGroup(config, Seat(self.peers.rank, self.peers.ranks), device)
        words = torch.frombuffer(bytearray(group.handle), dtype=torch.int64).tolist()
        given = (row.numpy().tobytes() for row in torch.tensor(self.gather(words, device)).T)
        group.connect([None if r in self.masked else next(given) for r in range(group.ranks)])
        group.regroup(self.masked)  # which ends once all have connected
        return group

    def _give_up(self, error: BaseException) -> None:
        if not isinstance(error, Timeout):  # which `attempt` recovers from
            super()._give_up(error)

    # ---- calls ----

    def attempt(self, call: Callable[[], _Result], instead: Callable[[], _Result]) -> _Result:
        """`instead` gives the outputs of a call that the survivors do not make."""
        self._calls += 1
        while True:
            # The calls of a graph cannot be counted, so there only the caller knows a safe point.
            if self._is_changed or (self._fault and not self._has_graphs()):
                self._regroup(self._calls)
            if self._fault or self._calls < self._resumes_at:
                return instead()
            try:
                return call()
            except _FAULTS as error:
                self._note(error)

    def _note(self, fault: Broken) -> None:
        self._fault = fault.with_traceback(None)  # whose frames would keep windows alive

    def apply_changes(self) -> None:
        """For calls that `attempt` does not make."""
        if self._is_changed and not self.masked:
            self._regroup(self._calls + 1)

    def guarded(self, hook: Hook) -> Hook:
        """One that fails has spoilt its output, and the next call recovers."""

        def run() -> None:
            try:
                hook()
            except _FAULTS as error:
                self._note(error)
            except Broken:
                if not self._fault:
                    raise

        return run

    def skipping_masked(self, topk_idx: torch.Tensor, slots: int) -> torch.Tensor:
        if not self.masked:
            return topk_idx
        is_masked = torch.isin(topk_idx // slots, self._masked_ranks.to(topk_idx.device))
        return topk_idx.masked_fill(is_masked, -1)

    # ---- the mask ----

    def query(self) -> set[int]:
        self._check_usable()
        if not self._is_changed:
            try:
                for channel in () if self._fault else self._elastic():
                    with contextlib.suppress(LostExpert):
                        channel.group.wait()
            except _FAULTS as error:
                self._note(error)
            if self._fault:
                self._regroup(self._calls + 1)
        return self.masked

    def update(self, rank: int, is_masked: bool) -> None:
        if not 0 <= whole_number("rank_to_mask", rank) < self.peers.ranks:
            raise BadInput(f"rank_to_mask is {rank}, but the ranks are 0 to {self.peers.ranks - 1}")
        if is_masked != (rank in self.masked):
            self.set_mask(self.masked ^ {rank})

    def set_mask(self, masked: set[int]) -> None:
        """A graph's replay gives no chance to regroup, so with graphs it happens at once."""
        self._check_usable()
        self.masked, self._is_changed, self._calls = masked, True, 0
        self._is_left_out = False
        if self._has_graphs() and self.peers.rank not in masked:
            self._regroup(1)

    def _elastic(self) -> list[Channel]:
        return [channel for channel in self._open if channel.group.config.elastic]

    def _has_graphs(self) -> bool:
        return any(channel.group.was_captured for channel in self._open)

    def _regroup(self, next_call: int) -> None:
        if self.peers.rank in self.masked:
            raise Broken(f"rank {self.peers.rank} is masked, until the mask is cleaned")
        if self._is_left_out:
            return
        fault, before = None if self._is_changed else self._fault, self.masked
        for channel in self._elastic():
            channel.forget_rounds()
        agreed = self._recover(fault) if fault else self._apply_mask()
        if agreed is None:
            self.masked, self._is_left_out = set(range(self.peers.ranks)) - {self.peers.rank}, True
            return
        self.masked = agreed
        self._masked_ranks = torch.tensor(sorted(self.masked), device=self._forum.device).long()
        numbers = sum(channel.number for channel in self._open)
        rounds = max((channel.rounds for channel in self._open), default=0)
        calls, made, sums, most_rounds = self.gather(
            [next_call, self._made, numbers, rounds], self._forum.device
        )
        if len(set(zip(made, sums, strict=True))) > 1:  # some have missed a set-up
            self._drop_groups(max(made))
        for channel in self._elastic():
            channel.group.regroup(self.masked)
            channel.rounds = max(most_rounds) + 1
        self._is_changed, self._fault = False, None
        self._resumes_at = 0 if self._has_graphs() else max(calls)
        if fault and self.masked == before:
            # A rank was only slow, so the mask cannot tell the caller that a step has failed.
            self._calls = self._resumes_at = 0
            raise fault

    def _recover(self, fault: Broken) -> set[int] | None:
        if isinstance(fault, Timeout):
            with contextlib.suppress(*_FAULTS):
                return self._mask_the_silent()
        return None

    def _apply_mask(self) -> set[int]:
        with contextlib.suppress(Timeout):
            self._forum.regroup(self.masked)
            return self.masked
        return self._mask_the_silent()

    def _mask_the_silent(self) -> set[int]:
        masked = self.masked | set(self._forum.roll_call())
        self._forum.regroup(masked)
        return masked

    def _drop_groups(self, made: int) -> None:
        """They are made again when they are needed. A graph that holds one then gives NaN."""
        self._made = made
        self._unlist_all()
        for channel in self._open:
            channel.group.disconnect()
        self._held += [channel for channel in self._open if channel.group.was_captured]
        self._open = []

    def destroy(self) -> None:
        if self.masked or self._fault:
            self._failure = self._failure or "ranks were masked"
        self._held.clear()
        try:
            super().destroy()
        finally:
            self._forum.close(with_peers=not self._failure)
