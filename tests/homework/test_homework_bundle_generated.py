"""Made-up programs of several files, whose few names often meet: each bundle prints the same, or is refused."""

import random
import re
import subprocess
import sys

import dm_labs

PROGRAMS = 150
OPENING = "import os, random\n"
# N is a name to bind, K one that is bound, F a function, and V a number that is used only once.
STATEMENTS = [
    "N = V",
    "N = 0",
    "N = [V, K]",
    "N = random.random()",
    "random.seed(V)",
    "os.environ['MADE_UP'] = 'V'",
    "N = os.environ.get('MADE_UP')",
    "print(V, K)",
    "print(__name__, max(1, V))",
    "N = V; print(K)",
    "for N in range(2):\n    print(K)",
    "if random.random() < 0.5:\n    K = V",
    "print([(N, K) for N in (V,)])",
    "from math import pi as N",
    "def F():\n    return V, K",
    "def F(N=K):\n    return N",
    "def F():\n    global K\n    K = V",
    "F = lambda: K",
    "class F:\n    K = K\n    def __repr__(self):\n        return f'{type(self).__name__} {self.K} {K}'",
    "call = lambda f: print(f())\n@call\ndef unused():\n    return K",
    "if __name__ == '__main__':\n    K = V\n    print('demo')\nelse:\n    print('imported')",
]
# M is an earlier file, and X and G are a value and a function of it.
IMPORTS = [
    "from M import X",
    "from M import X as N",
    "from M import G\nprint(G())",
    "from M import *",
    "import M\nprint(M.X, M.G())",
    "import M\nM.X = V",
    "import M\ndef F():\n    from M import X\n    return X, M.X",
    "def F():\n    import M\n    return M.G()",
]


def make_file(rng, name, earlier):
    """Its text, its values and its functions. Each file ends by showing some of what it has."""
    values, functions = [f"{name}_value"], [f"{name}_function"]
    lines = [OPENING, f"{name}_value = '{name}'", f"def {name}_function():\n    return {name}_value"]
    for _ in range(rng.randint(2, 7)):
        template = rng.choice(IMPORTS if earlier and rng.random() < 0.5 else STATEMENTS)
        module = rng.choice(sorted(earlier) or [""])
        own = name if rng.random() < 0.6 else "shared"
        words = {"N": f"{own}_{rng.choice('ab')}", "F": f"{own}_{rng.choice('fg')}", "K": rng.choice(values)}
        words.update(V=str(rng.randrange(10**6)), M=module)
        if module:
            words.update(X=rng.choice(earlier[module][0]), G=rng.choice(earlier[module][1]))
        lines.append(re.sub(r"\b[NFKVMXG]\b", lambda found, words=words: words[found[0]], template))
        if re.match(r"(for )?N |from .* as N", template):
            values.append(words["N"])
        elif template == "from M import X":
            values.append(words["X"])
        elif template == "from M import *":
            values += earlier[module][0]
        elif re.search(r"\bF\b", template):
            functions.append(words["F"])
    lines.append(f"print({rng.choice(functions)}(), {rng.choice(values)})")
    return "\n".join(lines) + "\n", values, functions


def write_program(seed, folder):
    rng = random.Random(seed)
    earlier = {}
    for name in ["one", "two", "three"][: rng.randint(1, 3)]:
        text, *earlier[name] = make_file(rng, name, earlier)
        (folder / f"{name}.py").write_text(text)
    text, values, functions = make_file(rng, "main", earlier)
    ending = f"print({', '.join([*values, *(f'{function}()' for function in functions)])})\n"
    (folder / "main.py").write_text("import random\nrandom.seed(0)\n" + text + ending)


def printed(path):
    return subprocess.check_output([sys.executable, "-S", "-B", path.name], cwd=path.parent, stdin=subprocess.DEVNULL)


def test_a_generated_program_and_its_bundle_print_the_same_and_most_are_not_refused(tmp_path):
    compared = 0
    for seed in range(PROGRAMS):
        folder = tmp_path / str(seed)
        (folder / "alone").mkdir(parents=True)
        write_program(seed, folder)
        try:
            out = dm_labs.bundle(folder / "main.py", out=folder / "alone/out.py", lang="en")
        except dm_labs.LabError as error:
            assert re.match(r"\w+\.py:\d+: ", str(error)) and not list((folder / "alone").iterdir())
            continue
        assert printed(out) == printed(folder / "main.py"), f"seed {seed}"
        compared += "From my own" in out.read_text(encoding="utf-8")
    assert PROGRAMS / 2 < compared < PROGRAMS
