"""One version generates a whole reply, and a swap drops no request."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from sqlalchemy import select

from app.store.artifacts import ADAPTER_FILE
from app.store.tables import Reply
from tests.support.service import parse_events
from tests.support.waiting import wait_until

LOGPROB_TOLERANCE = 1e-3  # random adapters move log-probs by a hundred times this
LONG_REPLY_BODY = {"messages": [{"role": "user", "content": "hello"}], "ignore_eos": True}


@pytest.mark.slow
def test_promote_version_keeps_running_reply_on_old_version(start_service, fake_sampler):
    service = start_service()
    old_number, old_adapter = service.add_version(1)
    new_number, new_adapter = service.add_version(2)
    service.promote_version(old_number)
    fake_sampler.block_after_tokens = 3
    body = LONG_REPLY_BODY | {"stream": True, "return_token_ids": True}
    with service.http.stream("POST", "/v1/chat/completions", json=body) as response:
        stream = parse_events(response)
        chunks = [next(stream)[1] for _ in range(4)]
        service.promote_version(new_number)
        fake_sampler.released.set()
        chunks += [chunk for _, chunk in stream]
    logged = service.get_logged_reply(chunks[0]["id"])
    assert {chunk["system_fingerprint"] for chunk in chunks} == {f"v{old_number}"}
    assert (logged.version, len(logged.token_ids)) == (old_number, 24)
    assert service.compute_rescoring_error(logged, old_adapter) < LOGPROB_TOLERANCE
    assert service.compute_rescoring_error(logged, new_adapter) > LOGPROB_TOLERANCE
    assert service.send_chat()["version"] == new_number


@pytest.mark.slow
def test_promote_version_shares_no_prefix_cache(start_service):
    service = start_service()
    number, _ = service.add_version(1)

    def get_first_top_logprobs(service):
        # With neither a seed nor temperature 0, which both bypass the prefix cache.
        response = service.send_completion(max_tokens=1, logprobs=True, top_logprobs=5)
        (entry,) = response["choices"][0]["logprobs"]["content"]
        return entry["top_logprobs"]

    base_top_logprobs = get_first_top_logprobs(service)
    service.promote_version(number)
    assert (
        base_top_logprobs
        != get_first_top_logprobs(service)
        == get_first_top_logprobs(start_service())
    )


@pytest.mark.slow
def test_promote_version_drops_no_concurrent_request(service_on_each_database):
    service = service_on_each_database
    finished = Event()
    adapters = {0: None} | dict(service.add_version(seed) for seed in range(1, 6))
    reported_versions = {}

    def run_client(index):
        while not finished.is_set():
            response = service.send_completion(max_tokens=4 + index, ignore_eos=True)
            reported_versions[response["id"]] = int(
                response["system_fingerprint"].removeprefix("v")
            )

    with ThreadPoolExecutor(16) as pool:
        clients = [pool.submit(run_client, index) for index in range(16)]
        try:
            for number in adapters:
                service.promote_version(number)
                wait_until(
                    lambda number=number: list(reported_versions.values()).count(number) >= 4,
                    "replies",
                )
        finally:
            finished.set()
    for client in clients:
        client.result()
    with service.services.database.read() as session:
        logged = session.scalars(select(Reply)).all()
    assert {reply.id: reply.version for reply in logged} == reported_versions
    for reply in logged:
        matching_versions = [
            number
            for number, adapter in adapters.items()
            if service.compute_rescoring_error(reply, adapter) < LOGPROB_TOLERANCE
        ]
        assert matching_versions == [reply.version]


def test_promote_version_reaches_other_replica(start_service):
    first_replica = start_service()
    second_replica = start_service()
    number, _ = first_replica.add_version(1)
    first_replica.promote_version(number)
    wait_until(
        lambda: second_replica.send_chat(max_tokens=1)["version"] == number, "the replica to swap"
    )


def test_promote_version_rejects_corrupt_artifact(start_service):
    service = start_service()
    number, _ = service.add_version(1)
    (path,) = service.services.settings.data_dir.glob(f"versions/*/{ADAPTER_FILE}")
    path.write_bytes(path.read_bytes()[:-1])
    response = service.admin.post(f"/v1/admin/versions/{number}/promote")
    assert response.status_code == 409
    assert "checksum" in response.json()["error"]["message"]
    assert service.send_chat()["version"] == 0
