import ast
from pathlib import Path

import tokexp.editing

# A part imports only from itself and from the lines above. The verbs, such as `extend`, come last.
LAYERS = [["core"], ["bpe", "lookup"], ["algorithms"], ["training"]]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}
FOLDER = Path(tokexp.editing.__file__).parent


def imported_parts(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tokexp.editing"):
            yield from node.module.split(".")[2:3] or (alias.name for alias in node.names)


def test_imports_inside_editing_point_one_way():
    owners = {file: file.relative_to(FOLDER).parts[0].removesuffix(".py") for file in FOLDER.rglob("*.py")}
    assert set(LEVEL) <= set(owners.values())
    upward = [
        (str(file.relative_to(FOLDER)), part)
        for file, owner in owners.items()
        if owner in LEVEL
        for part in imported_parts(file)
        if part != owner and LEVEL.get(part, len(LAYERS)) >= LEVEL[owner]
    ]
    assert upward == []
