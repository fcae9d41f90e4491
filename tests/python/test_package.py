"""The package itself. Run with PYTHONPATH=BUILD/python, after building `python_package`."""

import subprocess
import sys

import ubep


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=60)


def test_importing_it_leaves_pytorch_alone():
    done = python("-c", "import sys, ubep; print('torch' in sys.modules)")
    assert done.stdout == "False\n", done.stderr


def test_the_package_and_the_tool_have_one_version():
    assert python("-m", "ubep", "--version").stdout.startswith(f"ubep {ubep.__version__}, ")


def test_the_command_keeps_the_tools_exit_code():
    done = python("-m", "ubep", "replay", "--ranks", "0")
    assert done.returncode == 2
    assert "--ranks" in done.stderr
