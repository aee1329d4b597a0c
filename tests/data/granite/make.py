"""Writes what transformers computes in FP32 with granite-3.1-1b-a400m-instruct.

expected.npz has the format of ../smollm2/expected.npz: each position's 32 most likely tokens, and
all others as one. Its text is some of SmolLM2's conversations, put into Granite's chat template.

answers.json holds greedy answers. Granite's default system message names today's date, so compare
on the stored `prompt_ids`. `min_margin` is the chosen token's smallest lead over the next, in nats.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

sys.path.append(str(Path(__file__).resolve().parents[2] / "e2e"))
from support.stored_predictions import write_predictions

HERE = Path(__file__).resolve().parent
MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
# Prose, code, arithmetic, Chinese, French, and one long conversation, by their index in SmolLM2's.
CONVERSATIONS = [0, 1, 3, 4, 6, 7, 15, 18]
WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Get the current weather in a city.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string", "description": "The name of the city."}},
            "required": ["city"],
        },
    },
}
REQUESTS: dict[str, dict[str, Any]] = {
    "capital": {"messages": [{"role": "user", "content": "What is the capital of France?"}]},
    "tools": {
        "messages": [{"role": "user", "content": "What is the weather in Paris and in Rome?"}],
        "tools": [WEATHER],
    },
}


def smollm2_conversations() -> list[list[dict[str, str]]]:
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    stored = np.load(HERE.parent / "smollm2/expected.npz")
    all_ids = np.split(stored["tokens"], np.cumsum(stored["lengths"])[:-1])
    turn = re.compile(r"<\|im_start\|>(user|assistant)\n(.*?)(?:<\|im_end\|>|$)", re.DOTALL)
    texts = [tokenizer.decode(all_ids[index].tolist()) for index in CONVERSATIONS]
    return [[{"role": role, "content": body} for role, body in turn.findall(t)] for t in texts]


def write(model: Any, tokenizer: Any) -> None:
    conversations = [
        tokenizer.apply_chat_template(messages)["input_ids"] for messages in smollm2_conversations()
    ]
    write_predictions(HERE / "expected.npz", model, conversations)


def greedy_answer(model: Any, tokenizer: Any, request: dict[str, Any]) -> dict[str, Any]:
    prompt = tokenizer.apply_chat_template(
        request["messages"], tools=request.get("tools"), add_generation_prompt=True
    )["input_ids"]
    output = model.generate(
        torch.tensor([prompt]),
        max_new_tokens=80,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    answer = output.sequences[0, len(prompt) :].tolist()
    best, second = torch.cat(output.logits).topk(2).values.T
    return request | {
        "prompt": tokenizer.decode(prompt, clean_up_tokenization_spaces=False),
        "prompt_ids": prompt,
        "answer": tokenizer.decode(answer, clean_up_tokenization_spaces=False),
        "answer_ids": answer,
        "min_margin": round(float((best - second).min()), 3),
    }


@torch.no_grad()
def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.float32, experts_implementation="eager"
    ).eval()
    answers = {name: greedy_answer(model, tokenizer, request) for name, request in REQUESTS.items()}
    (HERE / "answers.json").write_text(json.dumps(answers) + "\n")
    write(model, tokenizer)


if __name__ == "__main__":
    main()
