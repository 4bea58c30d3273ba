import ast
import subprocess
import sys
from pathlib import Path

import tokexp

# Each part may import only from its own line and the lines above.
LAYERS = [
    ["errors", "bytemap"],
    ["util"],
    ["kinds", "spec", "merges", "changes"],
    ["formats"],
    ["encoding"],
    ["runtimes"],
    ["saving", "chat", "model_inputs"],
    ["tokenizer"],
    ["corpus", "examples"],
    ["counting", "shards", "trie"],
    ["model"],
    ["editing"],
    ["analysis"],
    ["deploy"],
    ["adaptation"],
    ["display"],
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}
PACKAGE = Path(tokexp.__file__).parent


def imported_parts(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "tokexp":
            yield from node.module.split(".")[1:2] or (alias.name for alias in node.names)


def test_imports_point_one_way():
    upward = [
        (str(file.relative_to(PACKAGE)), part)
        for file in PACKAGE.rglob("*.py")
        if file != PACKAGE / "__init__.py"
        for part in imported_parts(file)
        if LEVEL[part] > LEVEL[file.relative_to(PACKAGE).parts[0].removesuffix(".py")]
    ]
    assert upward == []


def test_importing_is_light():
    heavy = "{'transformers', 'torch', 'matplotlib', 'pandas'}"
    code = f"import sys, tokexp; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_every_public_name_loads_without_torch():
    code = "import sys; from tokexp import *; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
