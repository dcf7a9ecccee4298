"""`python -m tests.fuzz TARGET`: fuzz one decoder with atheris.

An input that fails is saved in the folder. `--replay FILE` runs it again.
"""

import argparse
import inspect
import os
import random
import sys
from pathlib import Path

import atheris

_INSTRUMENTED = ("stream.events.", "stream.records.", "stream.scoring.")
_MAX_INPUT_BYTES = {"transactions": 8_192, "labels": 8_192, "stored": 96}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=_MAX_INPUT_BYTES)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--folder", type=Path, default=Path(".venv/fuzz"))
    parser.add_argument("--replay", type=Path)
    arguments = parser.parse_args()

    # Set before numba is imported. An access out of bounds then raises an IndexError.
    os.environ["NUMBA_BOUNDSCHECK"] = "1"
    os.environ["NUMBA_CACHE_DIR"] = str(arguments.folder / "kernels")
    target, mutate = _load(arguments.target)
    if arguments.replay:
        target(arguments.replay.read_bytes())
        return

    corpus = arguments.folder / arguments.target
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds):
        target(seed)  # Compiles the kernels before the clock starts.
        (corpus / f"seed-{number}").write_bytes(seed)
    # With comparisons traced, a run on stored records grows by gigabytes.
    _instrument(trace_comparisons=arguments.target != "stored")
    flags = [
        f"-max_total_time={arguments.seconds}",
        f"-max_len={_MAX_INPUT_BYTES[arguments.target]}",
        f"-artifact_prefix={corpus}-",
        "-len_control=0",
        "-timeout=120",
        "-print_final_stats=1",
    ]
    atheris.Setup([sys.argv[0], *flags, str(corpus)], target, custom_mutator=mutate)
    atheris.Fuzz()


def _load(name):
    """The target, and a function that mutates its inputs."""
    if name == "stored":
        from tests.fuzz.stored import StoredTarget

        return StoredTarget(), lambda data, max_size, _: atheris.Mutate(data, max_size)

    from tests.fuzz.messages import LabelTarget, TransactionTarget
    from tests.fuzz.mutations import with_odd_values

    def mutate(data, max_size, seed):
        rng = random.Random(seed)
        if rng.random() < 0.5:
            return atheris.Mutate(data, max_size)
        return with_odd_values(data, rng)[:max_size]

    return TransactionTarget() if name == "transactions" else LabelTarget(), mutate


def _instrument(trace_comparisons):
    """Function by function, since numba cannot compile the bytecode of an instrumented module."""
    functions = set()
    for name, module in list(sys.modules.items()):
        if name.startswith(_INSTRUMENTED):
            classes = [item for item in vars(module).values() if inspect.isclass(item)]
            for owner in (module, *classes):
                for member in vars(owner).values():
                    function = member.__func__ if isinstance(member, classmethod) else member
                    if inspect.isfunction(function) and function.__module__ == name:
                        functions.add(function)
    for function in functions:
        function.__code__ = atheris.patch_code(function.__code__, trace_comparisons)


main()
