"""DeepEP's events. Our calls run on the caller's stream, so an event only marks a place in it."""

import torch


class EventHandle:
    """Recorded on the current stream. In a process that has not used CUDA, it marks nothing."""

    def __init__(self) -> None:
        uses_cuda = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
        self._event = torch.cuda.current_stream().record_event() if uses_cuda else None

    def current_stream_wait(self) -> None:
        if self._event is not None:
            torch.cuda.current_stream().wait_event(self._event)


class EventOverlap:
    def __init__(self, event: EventHandle | None = None, extra_tensors: object = None) -> None:
        self.event = event
        self.extra_tensors = extra_tensors

    def current_stream_wait(self) -> None:
        if self.event is not None:
            self.event.current_stream_wait()

    def __enter__(self) -> "EventOverlap":
        return self

    def __exit__(self, *exception: object) -> None:
        self.current_stream_wait()


def wait_for(previous_event: EventOverlap | EventHandle | None) -> None:
    if previous_event is not None:
        previous_event.current_stream_wait()


def finish(async_finish: bool) -> EventOverlap:
    return EventOverlap(EventHandle() if async_finish else None)
