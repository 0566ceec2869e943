"""What reaches training and the gate, and what never does."""

from tests.support.log import add_reply


def test_read_logged_reply_keeps_logged_token_ids(bot, training, fake_sampler):
    renderer = bot.runner.policies.pretrained.renderer
    fake_sampler.forced_token_ids = [renderer.encode_reply(piece)[0] for piece in ("he", "llo")]
    logged_reply = bot.service.get_logged_reply(
        bot.add_rated_reply(max_tokens=2, temperature=0.6, top_k=20)
    )
    bot.run_round()
    (episode,) = (row.episode for row in training.dataset.rated)
    assert episode.text == "hello"
    assert episode.token_ids == fake_sampler.forced_token_ids != renderer.encode_reply("hello")[:-1]
    assert episode.request.prompt_ids == logged_reply.prompt_ids
    assert (episode.logprobs, episode.temperature) == (logged_reply.policy_logprobs, 0.6)


def test_load_round_dataset_gives_unrated_reply_no_reward(bot, training):
    bot.add_rated_reply(message="rated")
    bot.service.send_chat("unrated")
    bot.service.http.delete(f"/v1/ratings/{bot.add_rated_reply(message='withdrawn')}?user=ann")
    bot.run_round()
    assert [row.episode.exchange.prompt for row in training.dataset.rated] == ["rated"]
    assert {episode.exchange.prompt for episode in training.dataset.unrated} == {
        "unrated",
        "withdrawn",
    }


def test_load_round_dataset_splits_conversation_rating(bot, training):
    conversation_id = bot.service.send_chat("one")["conversation_id"]
    bot.service.send_chat("two", conversation_id=conversation_id)
    bot.service.send_rating(conversation_id=conversation_id, stars=1)
    bot.service.send_chat("later", conversation_id=conversation_id)
    bot.run_round()
    rewards = [
        (row.episode.exchange.prompt, row.score, row.weight) for row in training.dataset.rated
    ]
    assert rewards == [("one", -1, 0.5), ("two", -1, 0.5)]
    assert [episode.exchange.prompt for episode in training.dataset.unrated] == ["later"]


def test_load_round_dataset_excludes_exchanges_with_learn_false(bot, training):
    send_chat = bot.service.send_chat
    conversation_id = send_chat("open", user="ann")["conversation_id"]
    bot.add_rated_reply(
        message="secret", conversation_id=conversation_id, learn=False, correction="secret"
    )
    bot.add_rated_reply(message="after", conversation_id=conversation_id)
    send_chat("secret", learn=False)
    messages = [{"role": "system", "content": "secret"}, {"role": "user", "content": "hi"}]
    bot.service.send_rating(
        reply_id=bot.service.send_completion(messages=messages, learn=False)["id"], score=1
    )
    bot.post_admin("corrections/1/approve")
    assert bot.run_round()["reason"] == "There are no new ratings."

    bot.service.send_rating(conversation_id=conversation_id, user="ann", score=1)
    bot.run_round()
    assert [row.episode.exchange.prompt for row in training.dataset.rated] == ["open"]
    assert "secret" not in repr(training.dataset)  # the gate's prompts come from it too


def test_load_round_dataset_keeps_thumb_of_corrected_reply_without_its_text(bot, training):
    bot.add_rated_reply(-1, correction="Paris.")
    bot.post_admin("corrections/1/approve")
    bot.run_round()
    assert [row.score for row in training.dataset.rated] == [-1]
    assert "Paris" not in repr(training.dataset)


def test_load_round_dataset_excludes_overlong_history(bot, training):
    with bot.database.write() as session:
        reply = add_reply(session, messages=[{"role": "user", "content": "x y " * 9000}])
    bot.service.send_rating(reply_id=reply.id, user="ann", score=1)
    bot.add_rated_reply(message="short")
    assert bot.run_round()["outcome"] == "promoted"
    assert [row.episode.exchange.prompt for row in training.dataset.rated] == ["short"]
