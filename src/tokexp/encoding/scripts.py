"""Which Unicode script a character belongs to, as the regex engine of `tokenizers` sees it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from difflib import get_close_matches

from tokexp.encoding.char_classes import matching
from tokexp.errors import TokexpError

# Living scripts and the better-known historic ones. `tokenizers` and tiktoken accept each in `\p{...}`.
_NAMES = """
    Latin Han Cyrillic Arabic Devanagari Greek Hangul Hiragana Katakana Thai Hebrew Bengali Tamil Telugu
    Georgian Armenian Gujarati Gurmukhi Kannada Malayalam Oriya Sinhala Ethiopic Khmer Lao Myanmar Tibetan
    Adlam Ahom Avestan Balinese Bamum Bassa_Vah Batak Bopomofo Brahmi Buginese Buhid Canadian_Aboriginal
    Chakma Cham Cherokee Coptic Cuneiform Deseret Dogra Egyptian_Hieroglyphs Glagolitic Gothic Grantha
    Gunjala_Gondi Hanifi_Rohingya Hanunoo Javanese Kaithi Kayah_Li Khojki Khudawadi Lepcha Limbu Linear_B
    Lisu Mandaic Masaram_Gondi Medefaidrin Meetei_Mayek Mende_Kikakui Miao Modi Mongolian Mro Nag_Mundari
    New_Tai_Lue Newa Nko Nushu Nyiakeng_Puachue_Hmong Ogham Ol_Chiki Old_Hungarian Old_Persian Old_Turkic
    Osage Osmanya Pahawh_Hmong Pau_Cin_Hau Phags_Pa Phoenician Rejang Runic Samaritan Saurashtra Sharada
    Shavian Siddham Sora_Sompeng Sundanese Syloti_Nagri Syriac Tagalog Tagbanwa Tai_Le Tai_Tham Tai_Viet
    Takri Tangsa Tangut Thaana Tifinagh Tirhuta Toto Ugaritic Vai Wancho Warang_Citi Yezidi Yi
"""
SCRIPTS = tuple(_NAMES.split())
EVERY_SCRIPT = ("Letter",)  # a Unicode property, as scripts are
MAIN_SHARE = 0.1  # below this, a script is incidental: names, quotations, code


def scripts_of(characters: Iterable[str]) -> dict[str, str]:
    """The script of each letter and mark. Those that scripts share, such as accents, are left out."""
    letters = matching(r"\p{L}\p{M}", "".join(sorted(set(characters))))
    return {letter: script for script in SCRIPTS for letter in matching(rf"\p{{{script}}}", letters)}


def script_shares(characters: Mapping[str, float]) -> dict[str, float]:
    """Each script's share of the letters, largest first, given how often each character occurs."""
    totals: dict[str, float] = defaultdict(float)
    for letter, script in scripts_of(characters).items():
        totals[script] += characters[letter]
    whole = sum(totals.values())
    return {script: totals[script] / whole for script in sorted(totals, key=lambda name: -totals[name])}


def main_scripts(texts: Iterable[str] | Mapping[str, float]) -> tuple[str, ...]:
    """The scripts that some texts, or some counted characters, are written in."""
    shares = script_shares(texts if isinstance(texts, Mapping) else Counter("".join(texts)))
    # Measured against the largest, so that a mix of many languages keeps them all.
    least = MAIN_SHARE * max(shares.values(), default=0)
    return tuple(sorted(script for script, share in shares.items() if share >= least))


def target_scripts(texts: Iterable[str] | Mapping[str, float]) -> tuple[str, ...]:
    """The scripts to widen the regex for. Marks of a script that has no name here need it widened for all."""
    characters = texts if isinstance(texts, Mapping) else Counter("".join(texts))
    return main_scripts(characters) or (EVERY_SCRIPT if matching(r"\p{M}", "".join(characters)) else ())


def checked_scripts(names: str | Iterable[str]) -> tuple[str, ...]:
    """Script names from a user, in any letter case, as Unicode spells them."""
    known = {script.lower(): script for script in SCRIPTS}
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    keys = [str(name).lower().replace(" ", "_") for name in listed]
    for name, key in zip(listed, keys, strict=True):
        if key not in known:
            close = [known[match] for match in get_close_matches(key, known)] or SCRIPTS[:5]
            raise TokexpError(
                f"scripts: {name!r} is not a Unicode script that tokexp knows. Try a name such as "
                f"{', '.join(close)}; tokexp.diagnose lists the scripts of a corpus."
            )
    if not keys:
        raise TokexpError("scripts is empty. Name at least one script, or pass None to allow all.")
    return tuple(sorted({known[key] for key in keys}))
