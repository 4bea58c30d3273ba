import base64
import random
import re
import unicodedata

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from support import byte_bpe

import tokexp
from tokexp.corpus import quality

TINY = tokexp.load(byte_bpe())
BLOB = base64.b64encode(random.Random(0).randbytes(90)).decode()
SECRETS = [  # all made up
    "priya.raman@example.org",
    "δοκιμή@παράδειγμα.example",
    "राम@उदाहरण.भारत",
    "+91 98765 43210",
    "(555) 010-4477",
    "९८७६५४३२१०",
    "483920",
    "4111-1111-1111-1111",
    "+372\u00a05550\u00a00123",
    "sk-test-4f9aB8c7D6e5F4a3",
    "sk-qzvbnwrtplkmxs1234",
    "AKIAEXAMPLE7KEYVALUE",
    "12ab34cd-1234-4321-abcd-abcdefabcdef",
    "key_qWvnTtiKHgZQkWStMvjwTobZnlqDzcnXUu",
    "demo-long-" + "4f9aB8c7D6e5F4a3" * 6,
]


def found(text):
    return [(kind, text[start:end]) for kind, start, end in quality.search([text]).get(0, [])]


def findings(texts, tok=TINY):
    scanner = quality.CorpusScanner()
    assert list(scanner.watch([texts])) == [texts]
    return {finding.problem: finding for finding in scanner.findings(tok)}


@pytest.mark.parametrize("secret", SECRETS)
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


PARTS = st.sampled_from([*SECRETS[:9], "", "λόγος 😀", "x1y", "\r", "\u2028"])


@given(st.lists(st.lists(PARTS, max_size=6), max_size=4))
def test_exactly_the_private_strings_are_removed(documents):
    texts = ["\n".join(f"é {part} é" if part else "" for part in parts) for parts in documents]
    anywhere = re.compile(" (?:" + "|".join(map(re.escape, SECRETS)) + ")")
    expected = [part for text in texts for part in anywhere.split(text) if part]
    assert list(filter(None, quality.without(texts, ["private"]))) == expected


def test_what_each_kind_of_skip_removes():
    text = f"a {BLOB} b 483920 c"
    assert quality.without([text], ()) == [text]
    assert quality.without([text], ["blobs"]) == ["a", " b 483920 c"]
    scanner = quality.CorpusScanner(["private"])
    assert list(scanner.watch([[text]])) == [["a", " b", " c"]]
    assert scanner.skipped == {"blobs": 1, "private": 1}
    with pytest.raises(tokexp.TokexpError, match="skip must be"):
        quality.checked_skip("secrets")


@pytest.mark.parametrize("language", ["el", "hi", "tr"])
def test_clean_text_has_no_problem(language):
    assert findings(tokexp.examples.prose(f"example:{language}")) == {}


@pytest.mark.parametrize("text", ["việc làm", "한국어"])
def test_decomposed_text_is_a_problem_unless_the_normalizer_composes_it(text):
    texts, base = [unicodedata.normalize("NFD", text)], byte_bpe()
    assert 'normalize("NFC"' in findings(texts)["normal form"].advice
    base.normalizer = tokenizers.normalizers.NFC()
    assert findings(texts, tokexp.load(base)) == {}
    assert "NFKC" in findings(["ﻣﺮﺣﺒﺎ ﺑﻜﻢ"], tokexp.load(base))["normal form"].advice


def test_findings_count_their_strings_and_quote_none():
    footer = "Okonkwo and partners reserve all rights"
    assert "boilerplate" not in findings([footer] * 19)
    problems = findings([f"{BLOB}\nmail {SECRETS[0]} {number}\n{footer}" for number in range(20)])
    assert problems["blobs"].strings == {BLOB: 20}
    assert problems["private"].strings == {f" {SECRETS[0]}": 20}
    assert problems["boilerplate"].strings == {footer: 20, BLOB: 20}
    said = " ".join(f"{each.fact} {each.advice}" for each in problems.values())
    assert not any(text in said for text in ("Okonkwo", "priya", BLOB[:8]))
