"""The package's names load lazily, so type checkers read a list of their own."""

import ast
import importlib
import inspect

import unity_gym_bridge as ugb


def test_type_checkers_see_the_names_that_python_does():
    exported = {
        alias.name: getattr(importlib.import_module(node.module), alias.name)
        for node in ast.walk(ast.parse(inspect.getsource(ugb)))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.asname == alias.name
    }
    assert exported == {name: getattr(ugb, name) for name in ugb.__all__}
