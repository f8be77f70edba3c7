"""A transform's programs, kept for as long as none of its settings changes."""

from collections.abc import Iterator, Sequence
from types import MappingProxyType
from typing import NamedTuple

from torchpace.vision import transforms
from torchpace.vision.forms import Form
from torchpace.vision.program import Program, Rules, Untranslatable
from torchpace.vision.transforms import Transform, flattened, torchvision_name

# What a setting of the wrong type or length leads to. torchvision then gives its own error.
BAD_SETTINGS = Untranslatable, TypeError, ValueError, LookupError, AttributeError
_MOST_KEPT = 64


class Stage(NamedTuple):
    """The transforms up to `stop`, as one program."""

    program: Program
    stop: int
    owners: list[int]  # the transform behind each step
    obstacle: Exception | None  # why the next transform is no part of it


class Pipeline:
    def __init__(self, transform: Transform) -> None:
        self.root, self.transforms = transform, list(flattened(transform))
        self.names = [torchvision_name(part) for part in self.transforms]
        self._settings = [*transforms.GLOBAL_HOOKS, *_settings_of(transform)]
        self._snapshot = _snapshot(self._settings)
        self._stages: dict[tuple[Form, int, int, Rules], Stage] = {}

    def is_current(self) -> bool:
        try:
            return self._snapshot == self._settings
        except (ValueError, RuntimeError):  # a list or a number has become an array
            return False

    def stages(self, forms: Sequence[Form], start: int, stop: int, rules: Rules) -> list[Stage]:
        """For each form, as many transforms from `start` as all of them can take in a kernel."""
        stages = []
        for form in forms:
            key = form, start, stop, rules
            if key not in self._stages:
                self._stages[key] = self._translated(*key)
            stages.append(stage := self._stages[key])
            if stage.stop < stop and len(forms) > 1:
                return self.stages(forms, start, stage.stop, rules)
        return stages

    def _translated(self, form: Form, start: int, stop: int, rules: Rules) -> Stage:
        program, obstacle = Program(form, rules), None
        owners: list[int] = []
        for index in range(start, stop):
            try:
                transforms.translate(self.transforms[index], program)
            except BAD_SETTINGS as error:
                del program.steps[len(owners) :]
                program.form, stop, obstacle = form, index, error.with_traceback(None)
                break
            form = program.form
            owners += [index] * (len(program.steps) - len(owners))
        program.finish()
        return Stage(program, stop, owners, obstacle)


_kept: dict[int, Pipeline] = {}


def pipeline_of(transform: Transform) -> Pipeline:
    """The transform as it is now. Nothing is kept on it, so its pickles and copies stay stock."""
    pipeline = _kept.get(id(transform))
    if pipeline is None or not pipeline.is_current():
        if len(_kept) >= _MOST_KEPT:
            _kept.clear()
        pipeline = _kept[id(transform)] = Pipeline(transform)
    return pipeline


def _settings_of(transform: Transform) -> Iterator[object]:
    """The lists and dicts that hold all that a translation reads, methods and hooks included."""
    cls = type(transform)
    if cls in (list, tuple):
        yield transform
    elif cls.__name__ in (*transforms.TABLE, "Compose", "Sequential", "ModuleList"):
        yield from (vars(transform), vars(cls))
    if torchvision_name(transform) in ("Compose", "RandomApply", "RandomChoice"):
        inner = transforms.children(transform)
        for child in inner if inner is transform or type(inner) is list else [inner]:
            yield from _settings_of(child)


def _snapshot(value: object) -> object:
    """A copy that equals `value` until something in it is changed."""
    if isinstance(value, MappingProxyType | set):  # a class's methods; a module's buffer names
        return value.copy()
    if isinstance(value, dict):
        return {key: _snapshot(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_snapshot, value))
    if isinstance(value, int | float | str) or type(value).__eq__ is object.__eq__:
        return value
    return _Identical(value)


class _Identical:
    """Equals one object alone, whatever its own `==` does; an array also must keep its values."""

    def __init__(self, value: object) -> None:
        self.value, self.read = value, getattr(value, "tolist", list)
        self.contents = self.read()

    def __eq__(self, other: object) -> bool:
        return other is self.value and self.read() == self.contents
