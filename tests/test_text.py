import pytest

from distfrag import InputError
from distfrag._runtime.text import decode_text

WESTERN = ["", "ab", "ëé.tif", "./café.png\0./b.png\0", "“a b”\r", "cores:\xa02\n", "a_1.png\n" * 3000 + "é"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_each_encoding_of_the_manual_gives_the_text_back(encoding):
    others = [] if encoding == "cp1252" else ["猫.png", "кот/1.png\n", "\u200ba.png\n"]
    for text in WESTERN + others:
        assert decode_text(text.encode(encoding), "a.txt") == text


def test_other_bytes_are_refused_by_name():
    with pytest.raises(InputError, match=r"a\.txt is not text in UTF-8"):
        decode_text(b"a\x81\x8d", "a.txt")
