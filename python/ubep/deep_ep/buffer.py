"""A V1 buffer's life, and its mask. Its two interfaces are in low_latency.py and prefill.py."""

import torch
import torch.distributed as dist

from ubep.deep_ep.arguments import refuse
from ubep.deep_ep.channels import Channels
from ubep.deep_ep.events import EventOverlap, finish
from ubep.deep_ep.low_latency import LowLatency
from ubep.deep_ep.masks import ShrinkingChannels
from ubep.deep_ep.prefill import Config, Prefill
from ubep.errors import BadInput, Unsupported
from ubep.torch.tensors import address, as_tensor


class Buffer(LowLatency, Prefill):
    """The sizes and `num_qps_per_rank` are taken, and not needed."""

    def __init__(
        self,
        group: dist.ProcessGroup | None,
        num_nvl_bytes: int = 0,
        num_rdma_bytes: int = 0,
        low_latency_mode: bool = False,
        num_qps_per_rank: int = 24,
        allow_nvlink_for_low_latency_mode: bool = True,
        allow_mnnvl: bool = False,
        *,
        use_fabric: bool = False,
        explicitly_destroy: bool = False,
        enable_shrink: bool = False,
        **others: object,
    ) -> None:
        refuse("Buffer", **others)
        if not allow_nvlink_for_low_latency_mode:
            raise Unsupported(
                "ubep has no RDMA, so `allow_nvlink_for_low_latency_mode` must be true"
            )
        LowLatency.__init__(self)
        self._masks = ShrinkingChannels(group, use_fabric) if enable_shrink else None
        self._channels = self._masks or Channels(group, use_fabric)
        self.enable_shrink = enable_shrink
        peers = self._channels.peers
        self.group, self.rank, self.group_size = peers.process_group, peers.rank, peers.ranks
        self.num_nvl_bytes, self.num_rdma_bytes = num_nvl_bytes, num_rdma_bytes
        self.low_latency_mode, self.explicitly_destroy = low_latency_mode, explicitly_destroy

    def poll(self) -> None:
        """Not DeepEP's. Raises what a GPU has run into, which no replay of a graph can do."""
        self._channels.poll()

    def destroy(self) -> None:
        """All ranks call it together."""
        self._channels.destroy()

    @staticmethod
    def is_sm90_compiled() -> bool:
        """Callers ask this to learn whether fp8 works, which it always does."""
        return True

    @staticmethod
    def set_num_sms(new_num_sms: int) -> None:
        """For the prefill groups that are made from now on."""
        Buffer.num_sms = new_num_sms

    @staticmethod
    def get_dispatch_config(num_ranks: int) -> Config:
        return Config(Buffer.num_sms)

    @staticmethod
    def get_combine_config(num_ranks: int) -> Config:
        return Config(Buffer.num_sms)

    @staticmethod
    def capture() -> EventOverlap:
        return finish(True)

    def get_comm_stream(self) -> torch.cuda.Stream:
        return torch.cuda.current_stream()

    def get_local_buffer_tensor(
        self,
        dtype: torch.dtype = torch.int8,
        *arguments: object,
        use_rdma_buffer: bool = False,
        **options: object,
    ) -> torch.Tensor:
        """vLLM zeroes this after a failure. A regrouping clears what it must, so it is empty."""
        if arguments or options or not (use_rdma_buffer and self._masks):
            raise Unsupported(
                "ubep supports `get_local_buffer_tensor` only for clearing the whole RDMA buffer, "
                "with enable_shrink"
            )
        return torch.empty(0, dtype=dtype)

    def low_latency_update_mask_buffer(self, rank_to_mask: int, mask: bool = False) -> None:
        """Every rank that stays makes the same change, between the same calls."""
        self._masks_for("low_latency_update_mask_buffer").update(rank_to_mask, bool(mask))

    def low_latency_query_mask_buffer(self, mask_status: torch.Tensor) -> None:
        """Writes 1 for each masked rank. It waits for the stream, and recovers from a timeout."""
        masks = self._masks_for("low_latency_query_mask_buffer")
        device = as_tensor("mask_status", mask_status).device
        address("mask_status", mask_status, device, torch.int32, (self.group_size,))
        masked = masks.query()
        mask_status.copy_(torch.tensor([rank in masked for rank in range(self.group_size)]))

    def low_latency_clean_mask_buffer(self) -> None:
        """Lets all ranks in again. One that still does not answer is masked anew."""
        self._masks_for("low_latency_clean_mask_buffer").set_mask(set())

    def _masks_for(self, call: str) -> ShrinkingChannels:
        if self._masks is None:
            raise BadInput(f"`{call}` needs a buffer with enable_shrink=True")
        return self._masks
