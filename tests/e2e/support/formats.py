"""Each family's way of writing tool calls, with a small chat template in its style."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any

from tokenizers import Tokenizer

from support.checkpoints import CHAT_TEMPLATE, write_tiny_llama

WEATHER: dict[str, Any] = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Gives the weather.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"enum": ["Lima", "Oslo"]}},
            "required": ["city"],
        },
    },
}
CLOCK = {"type": "function", "function": {"name": "clock"}}


@dataclass(frozen=True)
class Format:
    begin: str
    call: str
    joint: str
    end: str
    # Its template takes arguments as an object, and writes the tools itself.
    modern: bool = False

    def write(self, *calls: tuple[str, str]) -> str:
        written = [
            Template(self.call).substitute(name=name, index=index, arguments=arguments)
            for index, (name, arguments) in enumerate(calls)
        ]
        return self.begin + self.joint.join(written) + self.end

    def markers(self) -> list[str]:
        return sorted(set(re.findall("<.*?>", f"<think></think>{self.write(('f', '{}'))}")))

    def template(self) -> str:
        call = Template(self.call).substitute(
            name="{{ call.function.name }}",
            index="{{ loop.index0 }}",
            arguments="{{ call.function.arguments " + ("| tojson }}" if self.modern else "+ '' }}"),
        )
        return (
            ("{% if tools %}tools: {{ tools | tojson }}\n{% endif %}" if self.modern else "")
            + "{% for message in messages %}<|im_start|>{{ message.role }}\n"
            + "{{ message.content or '' }}{% if message.tool_calls %}"
            + self.begin
            + "{% for call in message.tool_calls %}"
            + f"{{{{ '' if loop.first else {json.dumps(self.joint)} }}}}{call}"
            + "{% endfor %}"
            + self.end
            + "{% endif %}<|im_end|>\n{% endfor %}"
            + "{% if add_generation_prompt %}<|im_start|>assistant\n"
            + "{% if thinking %}<think>\n{% endif %}{% endif %}"
        )


DEEPSEEK = (
    "<｜tool▁calls▁begin｜>",
    "<｜tool▁call▁begin｜>",
    "<｜tool▁call▁end｜>",
    "<｜tool▁calls▁end｜>",
)
FORMATS = {
    "v3": Format(
        DEEPSEEK[0],
        DEEPSEEK[1] + "function<｜tool▁sep｜>$name\n```json\n$arguments\n```" + DEEPSEEK[2],
        "\n",
        DEEPSEEK[3],
    ),
    "v3.1": Format(
        DEEPSEEK[0], DEEPSEEK[1] + "$name<｜tool▁sep｜>$arguments" + DEEPSEEK[2], "", DEEPSEEK[3]
    ),
    "kimi": Format(
        "<|tool_calls_section_begin|>",
        "<|tool_call_begin|>functions.$name:$index"
        "<|tool_call_argument_begin|>$arguments<|tool_call_end|>",
        "",
        "<|tool_calls_section_end|>",
        modern=True,
    ),
    "qwen": Format(
        "", '<tool_call>\n{"name": "$name", "arguments": $arguments}\n</tool_call>', "\n", "", True
    ),
}


def write_model(folder: Path, template: str = CHAT_TEMPLATE, markers: tuple[str, ...] = ()) -> Path:
    """A tiny Llama with this template. It has a token for each byte, and these special ones."""
    write_tiny_llama(folder, vocab_size=258 + len(markers))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(list(markers))
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(template)
    return folder
