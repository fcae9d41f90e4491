"""Prints the folder that, on PYTHONPATH, makes `import deep_ep` give ubep's."""

from ubep import build

print(build.FOLDER / "stand_ins")
