"""The user's expert functions, custom nodes, losses and rule reward, loaded and checked before training."""

import contextlib
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from revive.errors import ReviveError, suggest
from revive.task.graph import Node, Task
from revive.task.parsing.node_entries import USER_LOSS_PREFIX
from revive.task.parsing.place import Place
from revive.task.parsing.schema import Flag, Number
from revive.task.user_modules import importing_from, load_module, run_file, user_error

LOSS_ARGUMENTS = ("prediction", "target", "mask", "data", "graph", "node")


class UserFunction:
    """A function of a user's file. Whatever it raises becomes a `UserCodeError`."""

    def __init__(self, module: ModuleType, path: Path, name: str, parameters: tuple[str, ...]) -> None:
        self.path = path
        self.where = f"{name}() in {path}"
        listed = ", ".join(parameters)
        self.function = _find(module, path, name, "function", f"def {name}({listed})")
        if fault := _binding_fault(self.function, *parameters):
            raise ReviveError(f"{path}: {name}() has the wrong parameters ({fault}). Write `def {name}({listed})`.")

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        try:
            return self.function(*arguments, **named)
        except (Exception, SystemExit) as error:
            raise user_error(error, f"{self.where} failed", self.path, self._hint(error, *arguments)) from error

    def _hint(self, error: BaseException, data: Any = None, *_: Any) -> str:
        if isinstance(error, KeyError) and isinstance(data, Mapping):
            return f"Its first argument has the keys {', '.join(map(str, data))}."
        if isinstance(error, ModuleNotFoundError):
            return "To use a file that lies beside it, import that at the top of the file, not inside the function."
        return ""


class UserLoss(UserFunction):
    """A function of some of `LOSS_ARGUMENTS`. One that can be called with a single argument has REVIVE's interface."""

    def __init__(self, module: ModuleType, path: Path, name: str) -> None:
        self.path, self.where = path, f"{name}() in {path}"
        self.function = _find(module, path, name, "function", f"def {name}(prediction, target, mask)")
        self.arguments: tuple[str, ...] = ()
        """Those that it takes by name. None in REVIVE's interface."""
        if _binding_fault(self.function, "kwargs"):
            parameters = inspect.signature(self.function).parameters
            self.arguments = tuple(argument for argument in LOSS_ARGUMENTS if argument in parameters)
            fault = _binding_fault(self.function, **dict.fromkeys(self.arguments))
            if fault or "prediction" not in self.arguments:
                raise ReviveError(
                    f"{path}: {name}() has the wrong parameters ({fault or 'it lacks `prediction`'}). Write "
                    f"`def {name}(prediction, target, mask)`, choosing from: {', '.join(LOSS_ARGUMENTS)}. "
                    f"REVIVE's form is `def {name}(kwargs)`."
                )

    def _hint(self, error: BaseException, data: Any = None, *_: Any) -> str:
        if not self.arguments and "'dict'" in str(error):
            return "It takes one argument, so it got REVIVE's dict. For named arguments, require two or more."
        fix = "`prediction` is a distribution: use its .mean, .mode or .log_prob(target)."
        return fix if re.search("Normal|Mixture|Joint|Categorical|Logistic", str(error)) else super()._hint(error, data)


class Expert(UserFunction):
    """`expert(data)` computes a node from its inputs, in raw units: tensors if `wants_torch`, else NumPy arrays."""

    def __init__(self, module: ModuleType, path: Path, name: str) -> None:
        super().__init__(module, path, name, ("data",))
        self.wants_torch = _mentions_tensor(self.function)

    def _hint(self, error: BaseException, data: Any = None, *_: Any) -> str:
        if not self.wants_torch and "ndarray" in str(error):
            return "It was given NumPy arrays. To get torch tensors, add `-> torch.Tensor` to its `def` line."
        return super()._hint(error, data)


class CustomClass(Expert):
    """`custom(spec)` builds a custom node's module, through the class's `for_node` if it has one."""

    def __init__(self, module: ModuleType, path: Path, name: str) -> None:
        found = _find(module, path, name, "class", f"class {name}(torch.nn.Module)")
        self.path, self.where, self.wants_torch = path, f"{name} in {path}", True
        self.function = getattr(found, "for_node", found)


class Rates(Expert):
    """`rates(x, p)` gives each state's change a second, from tensors in raw units."""

    def __init__(self, module: ModuleType, path: Path, name: str) -> None:
        UserFunction.__init__(self, module, path, name, ("x", "p"))
        self.wants_torch = True

    def _hint(self, error: BaseException, data: Any = None, *others: Any) -> str:
        if isinstance(error, KeyError) and error.args:
            name, (parameters,) = str(error.args[0]), others
            if name in data or name in parameters:
                return f"{name!r} is in its {'first' if name in data else 'second'} argument."
            names = [*(each for each in data if "." not in each or each.partition(".")[2] not in data), *parameters]
            return f"{name!r} is no input of the node, hidden state or parameter. {suggest(name, names)}"
        if re.search("Boolean value of Tensor|one element tensors|converted to Scalar", str(error)):
            return (
                "It is given many rows at once. In place of `if`, `max` and `math`, use torch.where, clamp and so on."
            )
        if "single memory location" in str(error):
            return "It must not change its arguments. Write `a = a + b` in place of `a += b`."
        return UserFunction._hint(self, error)


@dataclass(frozen=True)
class Rule:
    function: UserFunction
    """`function(data, graph)` scores a rollout."""
    weight: float
    normalize: bool
    matching_nodes: tuple[str, ...]
    """Empty for every matcher; else the rule joins only the matcher that sees exactly these nodes."""
    where: str


class UserCode:
    """All the Python that one training run takes from the user."""

    def __init__(self, task: Task, losses: str | Path | None = None, rules: str | Path | None = None) -> None:
        self.losses_path = None if losses is None else Path(losses)
        self.rules_path = None if rules is None else Path(rules)
        # `files` is what `experts_only` needs beside a stored copy of the task, by relative name.
        self.experts, self.files = _load_experts(task)
        self.losses = _load_losses(task, self.losses_path)
        self.rule = None if self.rules_path is None else _load_rule(task, self.rules_path)


def experts_only(task: Task) -> dict[str, Expert]:
    """Experts, rates and custom nodes' classes, from files beside `task.path`. A task without any runs no code."""
    return _load_experts(task)[0]


def _load_experts(task: Task) -> tuple[dict[str, Expert], dict[str, Path]]:
    coded = {name: _code_of(node) for name, node in task.nodes.items()}
    references = {name: code.split(".") for name, (code, _, _) in coded.items() if code}
    if not references:
        return {}, {}
    folder = task.path.parent
    paths = {stem: folder / f"{stem}.py" for stem, _ in references.values()}
    for node, (stem, _) in references.items():
        if not paths[stem].is_file():
            others = sorted(path.name for path in folder.glob("*.py"))
            raise Place(task.path, ("metadata", coded[node][1], node)).error(
                f"there is no file {paths[stem]}. Put it beside the task file."
                + (f" {suggest(paths[stem].name, others)}" if others else "")
            )
    with importing_from(folder) as siblings:
        modules = {stem: run_file(path) for stem, path in paths.items()}
    experts = {node: coded[node][2](modules[stem], paths[stem], name) for node, (stem, name) in references.items()}
    return experts, {path.name: path.absolute() for path in paths.values()} | siblings


def _code_of(node: Node) -> tuple[str | None, str, type[Expert]]:
    """Its `file.name` if it has any, the section that gives that, and what loads it."""
    if node.physics:
        return node.physics.rates, "physics", Rates
    return (node.custom, "custom_nodes", CustomClass) if node.custom else (node.function, "expert_functions", Expert)


def _load_losses(task: Task, path: Path | None) -> dict[str, UserLoss]:
    names = {
        name: node.options.loss_type.removeprefix(USER_LOSS_PREFIX)
        for name, node in task.nodes.items()
        if node.options.loss_type.startswith(USER_LOSS_PREFIX)
    }
    if path is None:
        if not names:
            return {}
        node, name = next(iter(names.items()))
        raise Place(task.path, ("metadata", "nodes", node, "loss_type")).error(
            f"{USER_LOSS_PREFIX}{name} needs the file that defines {name}(). Give it with --losses FILE.py."
        )
    if not names:
        raise ReviveError(
            f"{path}: no node of {task.path} uses this losses file. Under `nodes`, give one "
            f"`loss_type: {USER_LOSS_PREFIX}NAME`, or leave the file out."
        )
    module = load_module(path)
    return {node: UserLoss(module, path, name) for node, name in names.items()}


def _load_rule(task: Task, path: Path) -> Rule:
    module, place = load_module(path), Place(path)
    function = UserFunction(module, path, "get_reward", ("data", "graph"))
    here = place / "matching_nodes"
    listed = here.sequence(getattr(module, "matching_nodes", None), '["state", "next_state"]')
    return Rule(
        function,
        weight=(place / "weight").check(Number, getattr(module, "weight", 1.0)),
        normalize=(place / "normalize").check(Flag, getattr(module, "normalize", False)),
        matching_nodes=tuple(here.choice(name, task.columns, "a variable of the graph") for name in listed),
        where=function.where,
    )


def _find(module: ModuleType, path: Path, name: str, kind: str, example: str) -> Callable[..., Any]:
    fits, listed = (inspect.isclass, inspect.isclass) if kind == "class" else (callable, inspect.isfunction)
    if not fits(getattr(module, name, None)):
        others = [key for key, value in vars(module).items() if listed(value)]
        offer = f" {suggest(name, others)}" if others else ""
        raise ReviveError(f"{path}: there is no {kind} {name!r}. Add `{example}`.{offer}")
    return getattr(module, name)


def _binding_fault(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> str | None:
    """Why the function cannot be called with these arguments."""
    try:
        with contextlib.suppress(ValueError):  # compiled functions have no signature to check
            inspect.signature(function).bind(*arguments, **named)
    except TypeError as error:
        return str(error)
    return None


def _mentions_tensor(function: Callable[..., Any]) -> bool:
    """REVIVE looks for `Tensor` on the `def` line. Annotations count too, so a formatter may wrap that line."""
    texts = []
    with contextlib.suppress(TypeError, ValueError):
        signature = inspect.signature(function)
        texts += [str(signature.return_annotation), *(str(each.annotation) for each in signature.parameters.values())]
    with contextlib.suppress(TypeError, OSError):
        texts += [line for line in inspect.getsourcelines(function)[0] if line.lstrip().startswith("def ")][:1]
    return any("Tensor" in text for text in texts)
