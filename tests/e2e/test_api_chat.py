"""Answers through the `openai` client, against what transformers and tokenizers give."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from tokenizers import Tokenizer

from support.front_end import EXPECTED, TINY_V3, FrontEnd, ask, events, expected

COUNT = expected("Count from 8 to 15.")
GREET = expected("Greet the world.")
STORY = "Tell a story about Kai."
TOKENIZER = Tokenizer.from_file(str(TINY_V3 / "tokenizer.json"))


@pytest.fixture(scope="module")
def front_end():
    with FrontEnd() as started:
        yield started


def test_every_expected_answer_and_its_usage_when_all_are_asked_at_once(front_end):
    with ThreadPoolExecutor(len(EXPECTED)) as pool:
        replies = list(pool.map(lambda row: front_end.chat(row["question"]), EXPECTED))
    assert len({reply.id for reply in replies}) == len(EXPECTED)
    for row, reply in zip(EXPECTED, replies, strict=True):
        (choice,) = reply.choices
        reasoning, _, content = TOKENIZER.decode(row["answer_ids"]).rpartition("</think>")
        assert choice.message.content == content
        assert (choice.message.reasoning_content or "") == reasoning.removeprefix("<think>")
        assert (choice.message.role, choice.finish_reason) == ("assistant", "stop")
        assert (reply.object, reply.model) == ("chat.completion", "v3")
        prompt, answer = len(row["prompt_ids"]), len(row["answer_ids"])
        thought = row["answer_ids"].index(TOKENIZER.token_to_id("</think>")) + 1 if reasoning else 0
        assert reply.usage.model_dump(exclude_none=True) == {
            "prompt_tokens": prompt,
            "completion_tokens": answer,
            "total_tokens": prompt + answer,
            "prompt_tokens_details": {"cached_tokens": 0},
            "completion_tokens_details": {"reasoning_tokens": thought},
            "prompt_cache_hit_tokens": 0,
            "prompt_cache_miss_tokens": prompt,
        }


def test_a_stream_has_whole_characters_and_ends_with_usage(front_end):
    *chunks, last = front_end.chat(GREET["question"], True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == GREET["answer"]
    assert chunks[0].choices[0].delta.role == "assistant"
    reasons = [chunk.choices[0].finish_reason for chunk in chunks]
    assert reasons == [None] * (len(chunks) - 1) + ["stop"]
    assert (last.choices, last.usage.completion_tokens) == ([], len(GREET["answer_ids"]))
    assert {chunk.id for chunk in chunks} == {last.id}


def test_the_events_on_the_wire(front_end):
    reply = front_end.send(
        "/v1/chat/completions", ask(COUNT["question"], stream=True)
    ).getresponse()
    assert reply.getheader("Content-Type").startswith("text/event-stream")
    *chunks, done = events(reply)
    assert done == "[DONE]"
    assert not any("usage" in json.loads(chunk) for chunk in chunks)


def test_max_tokens_is_exact_at_every_length(front_end):
    ids = GREET["answer_ids"]
    for count in range(1, len(ids)):
        name = "max_tokens" if count % 2 else "max_completion_tokens"
        reply = front_end.chat(GREET["question"], **{name: count})
        assert reply.choices[0].message.content == TOKENIZER.decode(ids[:count])
        assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("length", count)


@pytest.mark.parametrize("stop", ["S", "0 1", " 12", "5.", ["15.!", "13 x", "9 10 11 12 13 14"]])
def test_no_part_of_a_stop_string_is_sent(front_end, stop):
    found = stop if isinstance(stop, str) else stop[-1]
    ids = COUNT["answer_ids"]
    *chunks, last = front_end.chat(
        COUNT["question"], True, stop=stop, stream_options={"include_usage": True}
    )
    text = "".join(chunk.choices[0].delta.content for chunk in chunks)
    assert text == COUNT["answer"].split(found)[0]
    assert chunks[-1].choices[0].finish_reason == "stop"
    needed = next(n for n in range(len(ids)) if found in TOKENIZER.decode(ids[:n]))
    assert last.usage.completion_tokens == needed


def test_text_that_only_begins_a_stop_string_is_sent_in_the_end(front_end):
    assert front_end.text(COUNT["question"], stop="15.!") == COUNT["answer"]


def test_stop_tokens_and_ignore_eos(front_end):
    ids = COUNT["answer_ids"]
    assert front_end.text(COUNT["question"], stop_token_ids=[ids[5]]) == TOKENIZER.decode(ids[:5])
    reply = front_end.chat(
        COUNT["question"], ignore_eos=True, max_tokens=50, skip_special_tokens=False
    )
    assert reply.choices[0].message.content.startswith(TOKENIZER.decode(ids, False))
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("length", 50)


def test_a_seed_fixes_a_sampled_answer(front_end):
    def story(seed):
        return front_end.text(STORY, temperature=1.5, seed=seed, max_tokens=40, ignore_eos=True)

    seeds = [0, 1, -1, 2**63 - 1]
    stories = [story(seed) for seed in seeds]
    assert [story(seed) for seed in seeds] == stories
    assert len(set(stories)) == len(seeds)
    assert len({story(None) for _ in range(4)}) > 1


@pytest.mark.parametrize(
    "only_the_best", [{"top_k": 1}, {"top_p": 0}, {"top_p": 1e-6}, {"min_p": 1}]
)
def test_each_filter_reaches_the_sampler(front_end, only_the_best):
    hot = {"temperature": 2, "seed": 1, "max_tokens": 30}
    greedy = front_end.text(STORY, max_tokens=30)
    assert front_end.text(STORY, **hot) != greedy
    assert front_end.text(STORY, **hot, **only_the_best) == greedy


def test_logit_bias_forces_and_bans_a_token(front_end):
    first, second = COUNT["top_ids"][0][:2]
    forced = front_end.text(COUNT["question"], max_tokens=5, logit_bias={first: 100})
    assert forced == TOKENIZER.decode([first] * 5)
    banned = front_end.text(COUNT["question"], max_tokens=1, logit_bias={first: -100})
    assert banned == TOKENIZER.decode([second])


@pytest.mark.parametrize(
    "penalty", [{"presence_penalty": 2}, {"frequency_penalty": 2}, {"repetition_penalty": 1.5}]
)
def test_each_penalty_breaks_a_repetition(front_end, penalty):
    # Biases make the first token come again, 1 nat ahead of the token that the model wants next.
    best = COUNT["answer_ids"][0]
    plain = {"max_tokens": 2, "logit_bias": {best: 60}, "logprobs": True, "top_logprobs": 20}
    scores = front_end.chat(COUNT["question"], **plain).choices[0].logprobs.content[1]
    lead = scores.top_logprobs[0]
    other = next(i for i in range(1024) if TOKENIZER.decode([i], False) == lead.token)
    lift = {best: 60, other: 60 - (lead.logprob - scores.logprob) - 1}
    fields = {"max_tokens": 2, "logit_bias": lift}
    assert front_end.text(COUNT["question"], **fields) == TOKENIZER.decode([best, best])
    assert front_end.text(COUNT["question"], **fields, **penalty) == TOKENIZER.decode([best, other])


def test_log_probabilities_are_within_the_checkpoints_tolerance(front_end):
    errors = []
    for row in EXPECTED:
        reply = front_end.chat(row["question"], logprobs=True, top_logprobs=20)
        content = reply.choices[0].logprobs.content
        # The end token has no entry.
        rows = zip(content, row["top_ids"][:-1], row["top_logprobs"][:-1], strict=True)
        for entry, ids, values in rows:
            assert entry.token == TOKENIZER.decode(ids[:1], False)
            assert entry.logprob == entry.top_logprobs[0].logprob
            assert len(entry.top_logprobs) == 20
            best = entry.top_logprobs[:3]
            errors += [abs(top.logprob - value) for top, value in zip(best, values, strict=True)]
    assert sum(errors) / len(errors) < 0.05


def test_streamed_log_probabilities_hold_the_exact_bytes(front_end):
    chunks = front_end.chat(GREET["question"], True, logprobs=True)
    entries = [entry for chunk in chunks for entry in chunk.choices[0].logprobs.content]
    assert len(entries) == len(GREET["answer_ids"]) - 1
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == GREET["answer"]


@pytest.mark.parametrize("batch", [False, True])
def test_a_completion_takes_token_ids_or_text(front_end, batch):
    ids = COUNT["prompt_ids"]
    for prompt in (ids, TOKENIZER.decode(ids, False)):
        fields = {"model": "v3", "prompt": [prompt] if batch else prompt, "temperature": 0}
        reply = front_end.client.completions.create(**fields)
        assert (reply.object, reply.choices[0].text) == ("text_completion", COUNT["answer"])
        assert reply.usage.prompt_tokens == len(ids)
        chunks = front_end.client.completions.create(**fields, stream=True)
        assert "".join(chunk.choices[0].text for chunk in chunks) == COUNT["answer"]


def test_a_completions_log_probabilities(front_end):
    scores = (
        front_end.client.completions.create(
            model="v3", prompt=COUNT["prompt_ids"], temperature=0, logprobs=2
        )
        .choices[0]
        .logprobs
    )
    assert scores.tokens == [TOKENIZER.decode([i], False) for i in COUNT["answer_ids"]]
    assert scores.text_offset == [
        len("".join(scores.tokens[:n])) for n in range(len(scores.tokens))
    ]
    assert [max(top.values()) for top in scores.top_logprobs] == scores.token_logprobs
    assert {len(top) for top in scores.top_logprobs} == {2}


def test_tokenize_and_detokenize(front_end):
    assert front_end.post("/tokenize", ask(GREET["question"]))["tokens"] == GREET["prompt_ids"]
    text = "Grüße, 世界\r\n\0"
    ids = TOKENIZER.encode(text).ids
    assert front_end.post("/tokenize", {"prompt": text})["tokens"] == ids
    assert front_end.post("/detokenize", {"tokens": ids}) == {"prompt": text}


def test_what_clients_send_besides_plain_strings(front_end):
    parts = [{"type": "text", "text": COUNT["question"]}]
    messages = [{"role": "developer", "content": ""}, {"role": "user", "content": parts}]
    idle = {"n": 1, "tools": [], "stop": None, "seed": None, "user": "u", "max_tokens": 99.0}
    assert front_end.text("", messages=messages, **idle) == COUNT["answer"]


def test_template_variables_reach_the_template(tmp_path):
    template = tmp_path / "chat.jinja"
    template.write_text("{{ messages[0].content }}{% if loud %} {{ word | upper }}{% endif %}")
    with FrontEnd("--chat-template", template) as front_end:
        request = ask("Say", chat_template_kwargs={"loud": True, "word": "hi"}, max_tokens=1)
        ids = TOKENIZER.encode("Say HI").ids
        assert front_end.post("/tokenize", request)["tokens"] == ids
        (reply,) = front_end.rpc("ChatService/CreateChatCompletion", request)
        assert reply["usage"]["prompt_tokens"] == len(ids)


def test_the_model_is_listed(front_end):
    assert [model.id for model in front_end.client.models.list()] == ["v3"]
    assert front_end.client.models.retrieve("v3").object == "model"


def test_the_real_model(smollm_cluster):
    reply = smollm_cluster.post("/v1/chat/completions", ask("What is the capital of France?"))
    assert "Paris" in reply["choices"][0]["message"]["content"]
