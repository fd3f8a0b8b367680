"""The import order of the packages, their use of libraries, and what must stay the same between releases."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import bnp_audition
from bnp_audition import api
from bnp_audition.dsp.kernel_cache import PACKAGES_WITHOUT_KERNELS
from bnp_audition.messages.typestore import make_typestore

ROOT = Path(__file__).parents[1]
PACKAGE_ORDER = [
    *("errors", "settings", "utils", "datatypes", "dsp", "arrays", "motion", "echo_cancellation", "dereverberation"),
    *("localization", "voice_activity", "tracking", "separation", "messages", "readers", "capture", "visualization"),
    *("writers", "simulation", "pipeline", "api", "nodes", "cli", "__main__"),
]
ROS_MODULE = re.compile(r"rclpy|rcl_interfaces|launch|launch_ros|ament_index_python|\w+_msgs")
INTERNAL_MODULE = re.compile(r"rclpy\.impl\b|numba\.core\b(?!\.event\b)")  # `numba.core.event` is documented
PUBLIC_STANDARD_LIBRARY_ATTRIBUTES = {"_asdict", "_exit", "_field_defaults", "_fields", "_make", "_replace"}
SOURCE_FILES = sorted(set((ROOT / "bnp_audition").rglob("*.py")) - {ROOT / "bnp_audition" / "__init__.py"})


def list_imports(path):
    """Yield the dotted name of everything that `path` imports, also inside functions."""
    for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 12))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", sorted({p.relative_to(ROOT).with_suffix("").parts[1] for p in SOURCE_FILES}))
def test_package_imports_only_earlier_packages_and_only_nodes_import_ros(package):
    allowed = {"__version__", *PACKAGE_ORDER[: PACKAGE_ORDER.index(package) + 1]}
    for path in (path for path in SOURCE_FILES if path.relative_to(ROOT).with_suffix("").parts[1] == package):
        for name in list_imports(path):
            top_level, second_level, *_ = f"{name}.".split(".")
            assert package == "nodes" or not ROS_MODULE.fullmatch(top_level), f"{path} imports {name}"
            assert top_level != "bnp_audition" or second_level in allowed, f"{path} imports {name}"


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def find_private_names(path):
    """Return the private names of rclpy and Numba that `path` imports or accesses.

    The type of an object is unknown here. A private attribute therefore counts unless it is accessed on `self` or
    `cls` and the same file defines it, which also detects the attributes that a node inherits from rclpy.
    """
    nodes = list(ast.walk(ast.parse(path.read_text())))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    dotted_names = [*list_imports(path), *map(ast.unparse, attributes)]
    names = {
        name
        for name in dotted_names
        if re.match(r"(rclpy|numba)\.", name) and (INTERNAL_MODULE.match(name) or any(map(is_private, name.split("."))))
    }
    definitions = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    definitions |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    definitions |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    for node in attributes:
        is_own = ast.unparse(node.value) in ("self", "cls") and node.attr in definitions
        if is_private(node.attr) and not is_own and node.attr not in PUBLIC_STANDARD_LIBRARY_ATTRIBUTES:
            names.add(ast.unparse(node))
    return names


def test_no_source_file_uses_a_private_name_of_rclpy_or_numba():
    library_users = [
        path
        for path in (*SOURCE_FILES, *ROOT.glob("examples/*.py"), *ROOT.glob("launch/*.py"))
        if "nodes" in path.relative_to(ROOT).parts
        or any(name.startswith(("rclpy", "numba", "bnp_audition.dsp.jit")) for name in list_imports(path))
    ]
    assert ROOT / "bnp_audition" / "dsp" / "jit.py" in library_users
    assert {path: names for path in library_users if (names := find_private_names(path))} == {}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from rclpy.impl.implementation_singleton import rclpy_implementation", True),
        ("from rclpy import impl", True),
        ("from rclpy import _rclpy_pybind11", True),
        ("from numba.core import caching", True),
        ("import numba; numba.core.config", True),
        ("dispatcher._cache", True),
        ("self._state_machine.current_state", True),
        ("from numba.core import event", False),
        ("self._timer = None; self._timer", False),
    ],
)
def test_private_name_detection(source, expected, tmp_path):
    (tmp_path / "module.py").write_text(source)
    assert bool(find_private_names(tmp_path / "module.py")) == expected


@pytest.mark.parametrize("name", [name for name in api.__all__ if inspect.isfunction(getattr(api, name))])
def test_public_function_documents_each_parameter(name):
    function = getattr(api, name)
    docstring = inspect.getdoc(function) or ""
    pattern = r"^ {4}(\w+): \S" if "Args:" in docstring else r"`(\w+)`"
    assert set(inspect.signature(function).parameters) <= set(re.findall(pattern, docstring, re.MULTILINE))


def test_kernel_cache_digest_covers_every_package_that_a_kernel_can_import():
    uncovered = PACKAGES_WITHOUT_KERNELS - {"msg"}
    assert uncovered == set(PACKAGE_ORDER[-len(uncovered) - 1 : -1])
    for package in uncovered:
        for path in (ROOT / "bnp_audition" / package).rglob("*.py"):
            assert not [name for name in list_imports(path) if "dsp.jit" in name or "numba" in name], path


def test_version_is_the_same_in_all_manifests():
    assert f'version = "{bnp_audition.__version__}"' in (ROOT / "pyproject.toml").read_text()
    assert f"<version>{bnp_audition.__version__}</version>" in (ROOT / "package.xml").read_text()


def test_message_type_hashes_equal_the_released_ones():
    store = make_typestore()
    expected = {
        "AudioFrame": "bcc2aa14",
        "SourceDirection": "2bf9ea23",
        "SourceDirectionArray": "589f52b0",
        "SourceAudio": "039228aa",
    }
    assert {name: store.hash_rihs01(f"bnp_audition/msg/{name}")[7:15] for name in expected} == expected
