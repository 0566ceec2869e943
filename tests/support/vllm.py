"""A fake server for the vLLM routes that Rapport calls, with the responses of vLLM 0.32."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Lock, Thread

from model.nn.lora import LoraAdapter
from model.policies.policy import Policy
from model.types import SamplingParams, TokenizedExample


@dataclass
class FakeVllmServer:
    policy: Policy
    url: str = ""
    processed_logprobs: bool = True
    layer_prefix: str = "model."  # as in vLLM, an adapter's layers under any other are skipped
    skipped_layer_kind: str | None = None
    adapters: dict[str, LoraAdapter] = field(default_factory=dict)
    lock: Lock = field(default_factory=Lock)

    def handle_request(self, path: str, body: dict) -> tuple[int, str]:
        if path == "/v1/load_lora_adapter":
            weights = Path(body["lora_path"], "adapter_model.safetensors").read_bytes()
            self.adapters[body["lora_name"]] = self._map_layers(LoraAdapter.from_bytes(weights))
        elif path == "/v1/unload_lora_adapter":
            self.adapters.pop(body["lora_name"], None)
        elif body["model"] not in (self.policy.base.name, *self.adapters):
            return 404, "{}"
        elif not body["top_p"]:
            return 400, '{"error": {"message": "top_p must be in (0, 1]"}}'
        else:
            with self.lock:
                return 200, "".join(
                    f"data: {chunk}\n\n" for chunk in [*self._iter_chunks(body), "[DONE]"]
                )
        return 200, "Success"

    def _map_layers(self, adapter: LoraAdapter) -> LoraAdapter:
        factors = {
            "model." + layer.removeprefix(self.layer_prefix): pair
            for layer, pair in adapter.factors.items()
            if layer.startswith(f"{self.layer_prefix}layers.")
            and layer.rpartition(".")[2] != self.skipped_layer_kind
        }
        # The local engine needs factors for every layer.
        rank = len(next(iter(adapter.factors.values()))[0])
        return LoraAdapter({**self.policy.initialize_adapter(rank).factors, **factors})

    def _iter_chunks(self, body: dict) -> Iterator[str]:
        field_names = ("max_tokens", "temperature", "top_p", "top_k", "seed")
        sampling = SamplingParams(
            **{name: body[name] for name in field_names},
            top_logprobs=body["logprobs"],
            ignore_eos=not body["stop_token_ids"],
        )
        adapter = self.adapters.get(body["model"])
        (completion,) = self.policy.sample([(body["prompt"], sampling)], adapter)
        raw_logprobs = self.policy.compute_logprobs(
            TokenizedExample(body["prompt"], completion.token_ids), 1, adapter
        )
        for token, raw_logprob in zip(completion.tokens, raw_logprobs, strict=True):
            logprob = token.sampler_logprob if self.processed_logprobs else raw_logprob
            top_logprobs = {
                f"token_id:{token_id}": value
                for token_id, value in [(token.id, logprob), *token.top_logprobs]
            }
            logprobs = {"token_logprobs": [logprob], "top_logprobs": [top_logprobs]}
            yield json.dumps({"choices": [{"token_ids": [token.id], "logprobs": logprobs}]})


@contextmanager
def run_fake_vllm_server(policy: Policy) -> Iterator[FakeVllmServer]:
    fake_server = FakeVllmServer(policy)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, text = fake_server.handle_request(self.path, body)
            self.send_response(status)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        fake_server.url = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield fake_server
        finally:
            server.shutdown()
