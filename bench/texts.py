"""A published tokenizer, and texts to give it."""

import random
from functools import cache
from pathlib import Path

from huggingface_hub import hf_hub_download
from timer import ROOT

SENTENCES = [
    "路由器把每个请求分成两半：一台机器读提示，另一台机器写回答。",
    "如果一个工作进程突然停止，请求会在别处继续，用户看到的文字不变。",
    "長い文章を読むときは計算が、答えを書くときはメモリの速さが限界になります。",
    "같은 시드를 주면 어느 작업자가 맡더라도 언제나 같은 답이 나옵니다.",
    "Маршрутизатор превращает номера токенов в текст и сразу отправляет его клиенту.",
    "Οι σελίδες της μνήμης επιστρέφουν στη δεξαμενή μόλις τελειώσει η απάντηση.",
    "يقرأ الخادم السؤال كاملاً ثم يكتب الجواب كلمة بعد كلمة.",
    "सर्वर पहले पूरा प्रश्न पढ़ता है और फिर एक-एक शब्द करके उत्तर लिखता है।",
    "เซิร์ฟเวอร์อ่านคำถามทั้งหมดก่อน แล้วจึงเขียนคำตอบทีละคำ",
]


@cache
def smollm_without_weights() -> Path:
    names = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
    paths = [hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name) for name in names]
    return Path(paths[0]).parent


def _files(pattern: str) -> str:
    return "".join(path.read_text() for path in sorted(ROOT.glob(pattern)))


def prose() -> str:
    return _files("docs/*.md")


def code() -> str:
    return _files("server/frontend/*.cc") + _files("tests/e2e/support/*.py")


def non_latin() -> str:
    return "\n".join(random.Random(0).choices(SENTENCES, k=2000))
