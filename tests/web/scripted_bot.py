"""Forces the tiny model to generate a given reply, through the real engine and server."""

from app.api.services import Services
from tests.support.fake_sampler import FakeSampler

DEFAULT_REPLY = "Hello there."


class ScriptedBot:
    def __init__(self, services: Services, fake_sampler: FakeSampler) -> None:
        self._renderer = services.policy.renderer
        self._in_flight = services.chat.in_flight
        self._sampler = fake_sampler
        self.set_reply(DEFAULT_REPLY)

    def set_reply(self, text: str) -> None:
        self._sampler.forced_token_ids = [*self._encode_text(text), self._renderer.end_of_turn_id]

    def set_endless_reply(self, prefix: str) -> None:
        """Generate `prefix`, then filler tokens slowly, until the client disconnects."""
        self._sampler.forced_token_ids = self._encode_text(prefix + " la" * 1000)
        self._sampler.step_delay_seconds = 0.05

    def pause_generation(self) -> None:
        """Generate no token until `resume_generation`."""
        self._sampler.block_after_tokens = 0

    def resume_generation(self) -> None:
        self._sampler.released.set()

    def is_cancelled(self) -> bool:
        """Return whether the server has cancelled every reply in progress."""
        return all(request.is_cancelled for request in list(self._in_flight.requests))

    def _encode_text(self, text: str) -> list[int]:
        return self._renderer.tokenizer.encode(text).ids
