"""An atheris target for each of our parsers. docs/development.md says how to run one.

A target fails on any exception that is not a `UnityError`, on 1 GiB of memory, or on an input that
takes 20 s. It runs in one process with low limits, opens no socket, and makes its own seeds. `pngs`
reaches both decoders: libpng for the plain files that Unity sends, and Pillow for the rest. Make a
failing input a test once it is fixed.
"""
