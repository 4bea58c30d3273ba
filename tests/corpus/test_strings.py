import base64
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokexp.corpus import strings

BLOB = base64.b64encode(random.Random(0).randbytes(90)).decode()


def found(text):
    return [(kind, text[start:end]) for _, each in strings.search([text]) for kind, start, end in each]


# All of these are made up.
@pytest.mark.parametrize(
    "secret",
    [
        "priya.raman@example.org",
        "δοκιμή@παράδειγμα.example",
        "+91 98765 43210",
        "(555) 010-4477",
        "९८७६५४३२१०",
        "4111-1111-1111-1111",
        "sk-test-4f9aB8c7D6e5F4a3",
        "AKIAEXAMPLE7KEYVALUE",
        "+372\u00a05550\u00a00123",
        "key_qWvnTtiKHgZQkWStMvjwTobZnlqDzcnXUu",
        "demo-long-" + "4f9aB8c7D6e5F4a3" * 6,
    ],
)
def test_private_strings_are_found_whole(secret):
    assert found(f"write to {secret}, please") == [("private", secret)]


def test_a_blob_is_one_match_whatever_it_holds():
    assert found(f"see {BLOB}0123456789 here") == [("blobs", f"{BLOB}0123456789")]


@pytest.mark.parametrize(
    "text",
    [
        "Donaudampfschifffahrtsgesellschaft",
        "/usr/lib/python3/dist-packages/some_long_module_name/and/more/folders/below",
        "from 2024-01-31 to 31.12.2025, or 1990-2000 2001-2010",
        "=" * 80,
        "AbstractSingletonProxyFactoryBean and XMLHttpRequestEventTargetURLParser",
        "@decorator and a @ b.",
        "1,234,567 people",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert found(text) == []


@given(st.lists(st.sampled_from(["word ", "a@b.example ", "98765 43210 ", f"{BLOB} ", "ज़रा "]), max_size=8))
def test_nothing_is_found_in_what_skipping_leaves(parts):
    text = "".join(parts)
    for _, matches in strings.search([text]):
        rest = strings.around(text, matches, ["blobs", "private"])
        assert list(strings.search(rest)) == []
        assert sum(each.count("word") for each in rest) == parts.count("word ")
