"""The command line: arguments in, one call out."""

from __future__ import annotations

import argparse
import io
import os
import re
import signal
import sys
import threading
from dataclasses import fields
from typing import Any, ContextManager, NoReturn, Sequence

import dm_labs
from dm_labs.data.download import CORPORA
from dm_labs.homework.language import LANGUAGE, LANGUAGES, shows_chinese, speaking
from dm_labs.settings.options import READING, SCORING, Options, ReadOptions, RunOptions, ScoreOptions, flag
from dm_labs.system.console import answer, answer_json, say, silence, write_progress
from dm_labs.system.errors import LabError
from dm_labs.system.folders import user_path
from dm_labs.tasks import LABS, answering

RUN_A_SCRIPT = ("diagnose", "trace")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise LabError(f"{message} (see {self.prog} --help)")


def add_options(parser: argparse.ArgumentParser, kind: Any, only: Sequence[str] = ()) -> None:
    for each in fields(kind):
        rules = each.metadata
        if only and each.name not in only:
            continue
        text = rules["help"]
        if rules["kind"] is bool:
            parser.add_argument(flag(each.name), action="store_true", default=None, help=text)
        else:
            metavar = None if "choices" in rules else rules.get("metavar", "NAME" if rules["kind"] is str else "N")
            nargs = "+" if rules.get("many") and not rules.get("repeated") else None
            parser.add_argument(
                flag(each.name),
                action="append" if rules.get("repeated") else "store",
                type=rules["kind"],
                choices=rules.get("choices"),
                nargs=nargs,
                metavar=metavar,
                help=text,
            )


def given(arguments: argparse.Namespace, *kinds: Any) -> dict[str, Any]:
    return {each.name: getattr(arguments, each.name, None) for kind in kinds for each in fields(kind)}


def make_parsers() -> tuple[Parser, dict[str, Parser]]:
    top = Parser(prog="python -m dm_labs", description="Train and use the lessons' Transformer, or check your own.")
    commands = top.add_subparsers(title="commands", metavar="COMMAND")

    def command(name: str, action: Any, text: str, uses_model: bool = False) -> argparse.ArgumentParser:
        parser = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        parser.set_defaults(action=action)
        if uses_model:
            parser.add_argument("folder", metavar="DIR", help="the folder that holds model.pt")
            add_options(parser, Options, ["device", "plain"])
        return parser

    parser = command("train", train, "train a model on your --data, or on a small built-in data set")
    parser.add_argument("lab", choices=list(LABS))
    add_options(parser, Options)

    parser = command("compare", compare, "run an ablation: train each variant with several seeds, and compare scores")
    parser.add_argument("lab", choices=list(LABS))
    parser.add_argument(
        "--vary", metavar="OPTION=A,B", action="append", required=True, help="the values to compare; may be repeated"
    )
    parser.add_argument("--seeds", metavar="N", type=int, default=3, help="runs of each variant (default 3)")
    parser.add_argument("--test", metavar="PATH", nargs="+", help="data to score on (default: the validation data)")
    add_options(parser, Options)

    parser = command("run", run, "print the model's prediction for each text, or each line of a file", uses_model=True)
    parser.add_argument("texts", metavar="TEXT", nargs="*", default=[])
    parser.add_argument("--input", metavar="FILE", help="a file with one text on each line, or a table (see --column)")
    parser.add_argument(
        "--column", metavar="NAME", action="append", help="a table's column, by name or number from 1; twice for pairs"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object per line")
    add_options(parser, ReadOptions, READING)
    add_options(parser, RunOptions)

    parser = command("score", score, "evaluate a model on test data", uses_model=True)
    parser.add_argument("--data", metavar="PATH", nargs="+", required=True, help="a file, a folder, or two files")
    parser.add_argument("--json", action="store_true", help="print the scores as one JSON object")
    add_options(parser, ScoreOptions)
    add_options(parser, RunOptions, SCORING)

    parser = command("plot", plot, "draw the model's attention on a text", uses_model=True)
    parser.add_argument("text", metavar="TEXT")
    parser.add_argument("--out", metavar="FILE", help="a picture, or a .html page (default: DIR/attention.png)")
    parser.add_argument("--overwrite", action="store_true", help="replace that file, even if it holds your own work")
    for part in ("layer", "head"):
        parser.add_argument(
            f"--{part}", metavar="N", type=int, action="append", help="counted from 1; may be repeated (default: all)"
        )

    parser = command("download", download, "download a public data set")
    parser.add_argument("name", choices=list(CORPORA))
    parser.add_argument("--out", metavar="DIR", help="default: data/NAME")

    parser = command("import", import_, "turn a Hugging Face GPT-2, BERT, Llama or Qwen into a lab model")
    parser.add_argument("name", metavar="HUB_NAME_OR_FOLDER")
    parser.add_argument("--out", metavar="DIR", required=True)
    add_options(parser, Options, ["overwrite"])

    parser = command("export", export, "save an imported or fine-tuned model in Hugging Face's format")
    parser.add_argument("folder", metavar="DIR", help="the folder that holds model.pt")
    parser.add_argument("--out", metavar="FOLDER", required=True)
    parser.add_argument("--overwrite", action="store_true", help="write in that folder, even if it is not empty")

    parser = command("demo", demo, "try the model on a web page, on this computer only", uses_model=True)
    parser.add_argument("--port", metavar="N", type=int, help="default: 7860, or the next that is free")

    parser = command("exercises", exercises, "write a copy of the nine lessons, with blanks for you to fill in")
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument(
        "--lessons", nargs="+", type=int, metavar="N", help="put blanks only in these; earlier lessons stay complete"
    )

    parser = command("check", check, "find bugs in your own Transformer code (this runs the code)")
    parser.add_argument("path", metavar="FILE_OR_FOLDER_OR_ZIP")
    parser.add_argument("--json", action="store_true", help="print one JSON object per line")

    parser = command("grade", grade, "check each student's code, and write a table of results (this runs their code)")
    parser.add_argument("folder", metavar="FOLDER", help="holds a file, notebook, folder or zip for each student")
    parser.add_argument("--out", metavar="FILE.csv", required=True, help="feedback and a summary are put beside it")
    parser.add_argument("--require", metavar="PIECE[=POINTS]", nargs="+", action="extend", help="grade only these")
    parser.add_argument("--overwrite", action="store_true", help="replace those files, even if they hold your own work")

    parser = command("bundle", bundle, "write your homework as one file, with the parts of the course that it uses")
    parser.add_argument("path", metavar="FILE", help="a .py file or a .ipynb notebook; it is not run")
    parser.add_argument("--out", metavar="FILE", required=True, help="a .py file or a .ipynb notebook")
    parser.add_argument("--overwrite", action="store_true", help="replace that file, even if it holds your own work")

    parser = command("diagnose", diagnose, "find why your training script does not learn (this runs the script)")
    parser.add_argument("--steps", metavar="N", type=int, help="steps to watch (default: 100, or 25 seconds' worth)")
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT is a module, as in python -m")

    parser = command("trace", trace, "show the shape that each line of your model makes (this runs the script)")
    parser.add_argument("--out", metavar="FILE.html", help="also write a page, with the numbers and the attention")
    parser.add_argument("--overwrite", action="store_true", help="replace that file, even if it holds your own work")
    parser.add_argument(
        "--tokens", metavar="TEXT", action="append", help="the first example's tokens, with spaces; once for each input"
    )
    for parser in (commands.choices[name] for name in RUN_A_SCRIPT):
        parser.add_argument("--json", action="store_true", help="print one JSON object per line")
        parser.add_argument("script", metavar="SCRIPT", help="a .py file or a .ipynb notebook")
        parser.add_argument("rest", metavar="...", nargs=argparse.REMAINDER, help="the script's own arguments")
    for name in ("exercises", "check", "grade", "bundle", *RUN_A_SCRIPT):
        commands.choices[name].add_argument("--lang", choices=LANGUAGES, help="zh is Chinese (default: the system's)")
    return top, commands.choices


def start_torch() -> None:
    """Ctrl-C inside `import torch` can crash it, and nothing needs saving yet: so it ends the process at once."""

    def stop(number: int, frame: Any) -> None:
        say("stopped")
        os._exit(130)

    if "torch" not in sys.modules and threading.current_thread() is threading.main_thread():
        before = signal.signal(signal.SIGINT, stop)
        try:
            import torch  # noqa: F401
        finally:
            signal.signal(signal.SIGINT, before)
    from dm_labs.system.hardware import tune_process

    tune_process()


def train(arguments: argparse.Namespace) -> None:
    start_torch()
    dm_labs.train(arguments.lab, **given(arguments, Options))


def compare(arguments: argparse.Namespace) -> None:
    start_torch()
    options = given(arguments, Options)
    dm_labs.compare(arguments.lab, vary=arguments.vary, seeds=arguments.seeds, test=arguments.test, **options)


def load(arguments: argparse.Namespace) -> Any:
    start_torch()
    return dm_labs.load(arguments.folder, device=arguments.device, plain=bool(arguments.plain))


def run(arguments: argparse.Namespace) -> None:
    arguments.stop = arguments.stop and [stop.replace("\\n", "\n").replace("\\t", "\t") for stop in arguments.stop]
    task = load(arguments)
    options = given(arguments, RunOptions)
    if arguments.texts and (arguments.input or arguments.column):
        say("texts were given as arguments, so --input and --column are not used")
    if arguments.texts:
        answering.answer_typed(task, arguments.texts, options, arguments.json)
    elif arguments.input or not sys.stdin.isatty():
        reading = ReadOptions(**given(arguments, ReadOptions))
        texts = task.read_questions(arguments.input, arguments.column, reading)
        texts = [task.as_input(text, number) for number, text in enumerate(texts, start=1)]
        answering.answer_all(task, texts, options, arguments.json, in_rows=bool(arguments.column))
    elif arguments.column:
        raise LabError("--column needs a table: give --input FILE")
    else:
        answering.answer_keyboard(task, options, arguments.json)


def score(arguments: argparse.Namespace) -> None:
    options = {**given(arguments, ScoreOptions), **{name: getattr(arguments, name) for name in SCORING}}
    task = load(arguments)
    figures = task.score(arguments.data, **options)
    if arguments.json:
        answer_json(figures)
    else:
        answer("\n".join(task.score_lines(figures)))


def plot(arguments: argparse.Namespace) -> None:
    task = load(arguments)
    folder = user_path(arguments.folder)
    out = user_path(arguments.out or (folder.parent if folder.is_file() else folder) / "attention.png")
    for path in task.plot(
        arguments.text, out, layer=arguments.layer, head=arguments.head, overwrite=arguments.overwrite
    ):
        answer(str(path))


def download(arguments: argparse.Namespace) -> None:
    dm_labs.download(arguments.name, out=arguments.out)


def import_(arguments: argparse.Namespace) -> None:
    start_torch()
    from dm_labs.pretrained.importing import import_model

    import_model(arguments.name, user_path(arguments.out), bool(arguments.overwrite))


def export(arguments: argparse.Namespace) -> None:
    start_torch()
    answer(str(dm_labs.export(arguments.folder, out=arguments.out, overwrite=arguments.overwrite)))


def demo(arguments: argparse.Namespace) -> None:
    dm_labs.demo(load(arguments), port=arguments.port, wait=True)


def spoken(arguments: argparse.Namespace) -> ContextManager[None]:
    """Chinese that is asked for is written as UTF-8 where it could not be otherwise, as in an English Windows' pipe."""
    for stream in (sys.stdout, sys.stderr):
        if arguments.lang == "zh" and not shows_chinese(stream) and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8")
    return speaking(arguments.lang)


def exercises(arguments: argparse.Namespace) -> int:
    from dm_labs.homework.classroom.exercises import exercises_command

    with spoken(arguments):
        return exercises_command(arguments.folder, arguments.lessons)


def check(arguments: argparse.Namespace) -> int:
    from dm_labs.homework.checking.command import check_command

    with spoken(arguments):
        return check_command(arguments.path, arguments.json)


def grade(arguments: argparse.Namespace) -> None:
    from dm_labs.homework.classroom import grading, marks

    with spoken(arguments):
        folder, out = user_path(arguments.folder), user_path(arguments.out)
        grades = grading.grade(folder, out, arguments.require or (), arguments.overwrite)
        answer(marks.summary(grades))


def bundle(arguments: argparse.Namespace) -> None:
    with spoken(arguments):
        dm_labs.bundle(arguments.path, out=arguments.out, overwrite=arguments.overwrite, lang=LANGUAGE.get())


def diagnose(arguments: argparse.Namespace) -> int:
    from dm_labs.homework.diagnosing.command import diagnose_command

    with spoken(arguments):
        script, *rest = ["-m"] * arguments.is_module + [arguments.script, *arguments.rest]
        return diagnose_command(user_path(script), rest, arguments.steps, arguments.json)


def trace(arguments: argparse.Namespace) -> int:
    from dm_labs.homework.tracing import command

    with spoken(arguments):
        output = command.checked_output(arguments.out and user_path(arguments.out), arguments.overwrite)
        tokens = [text.split() for text in arguments.tokens or []]
        found = command.trace_script(user_path(arguments.script), arguments.rest, output, tokens, arguments.lang)
        return command.report(found, arguments.json)


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    top, commands = make_parsers()
    try:
        if not argv or argv[0] not in commands:
            top.parse_args(argv or ["--help"])
        parser = commands[argv[0]]
        # Texts may follow the options. But whatever follows a script is the script's own.
        arguments = (parser.parse_args if argv[0] in RUN_A_SCRIPT else parser.parse_intermixed_args)(argv[1:])
        return arguments.action(arguments) or 0
    except BrokenPipeError:  # as in `... | head`
        silence(sys.stdout)
        return 0
    except KeyboardInterrupt as interrupt:
        say(str(interrupt) or "stopped")
        return 130
    except (LabError, OSError) as error:
        message = str(error)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search(
            "out of memory|allocate memory|not enough memory", str(error)
        ):
            raise
        message = "out of memory; try a smaller --batch-tokens, --max-length or --width"
    write_progress(f"error: {message}\n")
    return 2
