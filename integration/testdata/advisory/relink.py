"""Leaves a child that points a name at its folder and at a link's target in turn, for ever."""
import itertools, os, sys

name, link = sys.argv[1:]
os.rename(name, "folder")
os.symlink("folder", name)
if os.fork() == 0:
    for target in itertools.cycle([os.readlink(link), "folder"]):
        os.symlink(target, "next")
        os.rename("next", name)
