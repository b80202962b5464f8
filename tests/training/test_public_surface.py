from inspect import signature

import demur_training
import surface
from demur.cli import training as commands
from demur_training.data.options import TrainingOptions


def test_nothing_that_was_released_is_gone():
    released = {line for line in surface.released() if line.startswith("demur_training.")}
    assert len(released) > 30
    assert sorted(released - set(surface.python(demur_training))) == []


def test_the_command_the_function_and_the_manifest_have_the_same_options_and_defaults():
    command, function = (signature(each.train).parameters for each in (commands, demur_training))
    assert set(command) ^ set(function) == {"no_header", "has_header"}
    stored = TrainingOptions.model_fields
    assert set(function) - set(stored) == {
        "data",
        "out",
        "validation",
        "unlabeled",
        "add",
        "device",
    }
    for name in set(command) & set(stored):
        assert function[name].default == stored[name].default
        assert command[name].default == (
            None if stored[name].default == () else stored[name].default
        )
