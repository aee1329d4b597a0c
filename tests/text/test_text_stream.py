"""A stream gives whole characters, at once, and nothing of a stop string."""

import codecs
from itertools import product
from random import Random

from probe import ROUNDS
from vocabularies import write_kimi

ALPHABET = ["a", "a", "a", "b", "b", " ", "é", "你", "佡", "👍", "\ufffd"]


def safe_part(text, stops, ended):
    """What may be sent of `text`, and whether it has stopped, by trying every position."""
    for end in range(len(text) + 1):
        if found := [len(stop) for stop in stops if text[:end].endswith(stop)]:
            return text[: end - max(found)], True
    for start in range(0 if ended else len(text)):
        if any(stop.startswith(text[start:]) for stop in stops):
            return text[:start], False
    return text, False


def random_ids(random, encoding):
    ids = []
    for _ in range(random.randrange(12)):
        text = "".join(random.choices(ALPHABET, k=random.randint(1, 4)))
        as_bytes = [encoding.encode_single_token(bytes([byte])) for byte in text.encode()]
        other = [random.choice([random.randrange(256), encoding.encode_single_token("[EOS]")])]
        ids += random.choice([encoding.encode(text), as_bytes, as_bytes[:-1], other])
    return ids


def test_each_piece_is_all_that_is_safe_to_send(probe, tmp_path):
    encoding = write_kimi(tmp_path)
    probe("load_tokenizer", folder=tmp_path)
    random = Random(6)
    stopped_count = 0
    for _ in range(1000 * ROUNDS):
        ids = random_ids(random, encoding)
        stops = [
            "".join(random.choices(ALPHABET, k=random.randint(1, 5)))
            for _ in range(random.randrange(4))
        ]
        skip = random.random() < 0.5
        stream = probe("stream", ids=ids, stops=[*stops, ""], skip_special=skip)
        tokens = [encoding.decode_single_token_bytes(i) for i in ids]
        tokens = [b"" if skip and token == b"[EOS]" else token for token in tokens]
        for count in range(1, len(ids) + 2):
            data, ended = b"".join(tokens[:count]), count > len(ids)
            # Python waits for a third byte before it rejects the first two of a surrogate.
            final = ended or b"\xed\xa0" <= data[-2:] <= b"\xed\xbf"
            expected, stopped = safe_part(
                codecs.utf_8_decode(data, "replace", final)[0], stops, ended
            )
            assert "".join(stream["pieces"][:count]) == expected, (tokens, stops)
        assert stream["stopped"] == stopped
        stopped_count += stopped
    assert 100 * ROUNDS < stopped_count < 900 * ROUNDS


def test_a_tokens_offset_is_that_of_the_character_with_its_first_byte(probe, tmp_path):
    encoding = write_kimi(tmp_path)
    probe("load_tokenizer", folder=tmp_path)
    random = Random(7)
    for _ in range(1000 * ROUNDS):
        ids, skip = random_ids(random, encoding), random.random() < 0.5
        offsets = probe("stream", ids=ids, stops=[], skip_special=skip)["offsets"]
        assert offsets == sorted(offsets)
        before = b""
        for token, offset in zip(encoding.decode_tokens_bytes(ids), offsets, strict=True):
            if not (skip and token == b"[EOS]"):
                assert offset == len((before + token[:1]).decode(errors="replace")) - 1, ids
                before += token


def test_invalid_bytes_are_replaced_as_in_python(probe, tmp_path):
    """Tries the bytes at both ends of every range that UTF-8 gives a meaning."""
    encoding = write_kimi(tmp_path)
    probe("load_tokenizer", folder=tmp_path)
    leads = b"\x80\xc1\xc2\xdf\xe0\xe1\xec\xed\xee\xef\xf0\xf1\xf3\xf4\xf5\xff"
    seconds = b"\x00\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0"
    later = b"a\x80\xbf\xc0"
    for lead in leads:
        data = b" ".join(map(bytes, product([lead], seconds, later, later))) + bytes([lead])
        ids = [encoding.encode_single_token(bytes([byte])) for byte in data]
        expected = data.decode(errors="replace")
        assert probe("decode", ids=ids) == expected
        assert "".join(probe("stream", ids=ids, stops=[], skip_special=True)["pieces"]) == expected


def test_a_long_stop_string_that_overlaps_itself_is_found(probe, tmp_path):
    encoding = write_kimi(tmp_path)
    probe("load_tokenizer", folder=tmp_path)
    ids = encoding.encode("z") * 30_000 + encoding.encode("b!")
    stream = probe("stream", ids=ids, stops=["z" * 20_000 + "b"], skip_special=True)
    assert "".join(stream["pieces"]) == "z" * 10_000
    assert stream["stopped"]
