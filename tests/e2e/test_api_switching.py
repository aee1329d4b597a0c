"""What programs written for OpenAI's or DeepSeek's service count on, beyond the fields."""

import openai
import pytest

from support.front_end import EXPECTED, FrontEnd, ask
from support.process import only_error, run


@pytest.fixture(scope="module")
def front_end():
    with FrontEnd("--max-context", 20_000) as started:
        yield started


@pytest.mark.parametrize("base", ["", "/beta"])
def test_deepseeks_base_urls_and_reasoning_field(front_end, base):
    question = next(row["question"] for row in EXPECTED if "<think>" not in row["answer"])
    with openai.OpenAI(base_url=front_end.url + base, api_key="-") as client:
        assert [model.id for model in client.models.list()] == ["v3"]
        stream = client.chat.completions.create(model="v3", stream=True, **ask(question))
        pieces = [chunk.choices[0].delta.reasoning_content for chunk in stream]
    assert set(pieces) == {None}


@pytest.mark.parametrize(("words", "max_tokens"), [(1, 20_000), (15_000, 10_000), (100_000, 1)])
def test_a_prompt_past_the_context_has_openais_code(front_end, words, max_tokens):
    with pytest.raises(openai.BadRequestError) as raised:
        front_end.chat("a " * words, max_tokens=max_tokens)
    assert raised.value.code == "context_length_exceeded"


def test_the_work_of_a_requests_prompts_is_bounded(front_end):
    for path, prompt in (
        ("/tokenize", "~ " * 2_200_000),
        ("/v1/completions", ["~" * 15_000] * 200),
    ):
        assert "over 2097152 tokens" in front_end.refusal(path, {"prompt": prompt})
    request = ask("Hi", chat_template_kwargs={str(key): 0 for key in range(1025)})
    assert "chat_template_kwargs has over 1024 keys" in front_end.refusal(
        "/v1/chat/completions", request
    )


def test_no_secret_is_passed_over(tiny_v3):
    result = run("router", "--model", tiny_v3, env={"TANDEM_API_KEY": ""})
    assert "TANDEM_API_KEY" in only_error(result, status=2)
    with FrontEnd("--api-key", "one", "--api-key", "two", prefill=0, decode=0) as front_end:
        for key in ("one", "two"):
            assert front_end.client.with_options(api_key=key).models.list().data
