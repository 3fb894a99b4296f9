"""Compare code in two languages."""

import ast
import re

CHINESE = re.compile("[\u4e00-\u9fff]")


class Wordless(ast.NodeTransformer):
    """Drops what only the Chinese scripts have, and the words of every string. An f-string keeps what it computes."""

    def visit_FunctionDef(self, node):
        if node.name == "show":  # its last lines pad the label
            node.body = [line for line in node.body if isinstance(line, ast.If)]
        return None if node.name in ("set_up_chinese", "in_figure") else self.generic_visit(node)

    def visit_Expr(self, node):
        is_set_up = isinstance(node.value, ast.Call) and getattr(node.value.func, "id", "") == "set_up_chinese"
        return None if is_set_up else self.generic_visit(node)

    def visit_ImportFrom(self, node):
        return None if node.names[-1].name == "set_up_chinese" else node

    def visit_Call(self, node):
        if getattr(node.func, "id", "") != "in_figure":
            return self.generic_visit(node)
        chinese, english = map(self.visit, node.args)
        assert ast.dump(chinese) == ast.dump(english)
        return english

    def visit_JoinedStr(self, node):
        return ast.Constant(sorted(ast.dump(part) for part in node.values if isinstance(part, ast.FormattedValue)))

    def visit_Constant(self, node):
        return ast.Constant([]) if isinstance(node.value, str) else node


def without_words(code):
    """The statements, in a form that can be compared."""
    return [ast.dump(statement) for statement in Wordless().visit(ast.parse(code)).body]
