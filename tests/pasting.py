"""Copy classes as a student does."""

import ast
import inspect

USUAL_IMPORTS = "import copy\nimport math\nimport torch\nimport torch.nn as nn\nimport torch.nn.functional as F\n"


def paste(expression, pieces):
    """The names in a new file that holds the usual imports, and the pieces that the expression needs, in order."""
    needed, waiting = set(), [expression]
    while waiting:
        named = {node.id for node in ast.walk(ast.parse(waiting.pop())) if isinstance(node, ast.Name)}
        waiting += [inspect.getsource(pieces[name]) for name in named & pieces.keys() - needed]
        needed |= named & pieces.keys()
    pasted = {}
    exec(USUAL_IMPORTS + "\n".join(inspect.getsource(pieces[name]) for name in pieces if name in needed), pasted)
    return pasted
