"""The fixes that a recording calls for, and those that the user brings."""

import ast
import importlib
import inspect
import textwrap
import tokenize
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType

from stallmap.model.cores import cores_of_a_rank, loader_workers
from stallmap.model.errors import InputError, UsageError
from stallmap.model.finding import Finding
from stallmap.model.profile import Profile
from stallmap.model.tables.settings import settings_of
from stallmap.record.probe.trial import fixes
from stallmap.record.probe.trial.fixes import Job, Proposal
from stallmap.timeline.run import run_timeline

OwnFix = str | Callable[..., object]
_PARAMETERS: tuple[list[str], ...] = ([], ["model"], ["optimizer"])


def proposals(run: Profile, findings: Sequence[Finding], modules: Iterable[str]) -> list[Proposal]:
    """Those with the largest predicted gain come first, in case time runs out."""
    settings = settings_of(run.facts)
    if "torch_version" not in settings or (timeline := run.memo(run_timeline)) is None:
        return []
    waiting = timeline.input_wait_ns / timeline.step_ns
    job = Job(
        settings=settings,
        causes=frozenset(finding.cause for finding in findings),
        operators=frozenset(run.ops["name"].unique()),
        input_share=waiting,
        optimizer_share=timeline.total("optimizer_ns") / max(timeline.total("span_ns"), 1),
        workers=loader_workers(settings, waiting, settings.get("parameter_device") != "cpu"),
        threads=cores_of_a_rank(settings),
    )
    found = [
        proposal._replace(fix=module, is_advised=proposal.cause in cured_by([module]))
        for module in modules
        for proposal in _fix(module).propose(job)
    ]
    return sorted(found, key=lambda own: -(getattr(finding_for(own, findings), "gain", 0) or 0))


def cured_by(modules: Iterable[str]) -> set[str]:
    """The causes whose advice is one of these fixes."""
    return {fix.CURES for fix in map(_fix, modules) if hasattr(fix, "CURES")}


def _fix(module: str) -> ModuleType:
    return importlib.import_module(f"{fixes.__name__}.{module}")


def finding_for(proposal: Proposal, findings: Sequence[Finding]) -> Finding | None:
    """The one whose gain is a prediction for this fix."""
    own = (finding for finding in findings if finding.cause == proposal.cause)
    return next(own, None) if proposal.is_advised else None


def own_proposal(fix: OwnFix) -> Proposal:
    """From a function, or from `FILE.py:FUNCTION`. Only the script's Python runs it."""
    if isinstance(fix, str):
        file, _, name = fix.rpartition(":")
        if not file:
            raise UsageError(f"name a fix as FILE.py:FUNCTION, not as {fix}")
        try:
            with tokenize.open(file) as opened:
                source = opened.read()
        except (OSError, SyntaxError, UnicodeError) as error:
            raise InputError(file, getattr(error, "strerror", None) or str(error)) from error
    else:
        file, name, source = "<fix>", getattr(fix, "__name__", ""), _on_its_own(fix)
    function = _definition(source, file, name)
    parameters = [own.arg for own in function.args.args]
    if parameters not in _PARAMETERS:
        raise UsageError(f"the fix {name} must take `model`, `optimizer` or nothing")
    code = f"{ast.get_source_segment(source, function)}\n\n{name}({''.join(parameters)})"
    options = {"source": source, "file": file, "name": name}
    return Proposal(name, "own", code, options, fix="own")


def _definition(source: str, file: str, name: str) -> ast.FunctionDef:
    try:
        body = ast.parse(source).body
    except (SyntaxError, ValueError) as error:
        raise InputError(file, f"it is not Python: {error}") from error
    for node in body:
        if isinstance(node, ast.FunctionDef) and node.name == name:
            return node
    raise InputError(file, f"it has no `def {name}`")


def _on_its_own(function: Callable[..., object]) -> str:
    """Its source, after imports of the modules that it uses."""
    try:
        source, outer = inspect.getsource(function), inspect.getclosurevars(function)
    except (OSError, TypeError) as error:
        raise UsageError(f"the fix {function!r} must be a function with source: {error}") from error
    imports = []
    for name, value in {**outer.globals, **outer.nonlocals}.items():
        if not isinstance(value, ModuleType):
            raise UsageError(
                f"the fix {function.__name__} runs in the script's Python, which lacks `{name}`. "
                "Define that inside the function"
            )
        imports.append(f"import {value.__name__} as {name}\n")
    return "".join(imports) + textwrap.dedent(source)
