"""What cannot be fitted together. It is refused before the scan, and the docs list it."""

from streamfit.design.restrictions import check_early
from streamfit.design.terms import Design
from streamfit.errors import UsageError
from streamfit.options import ModelOptions

MOST_CLUSTERINGS = 4
EFFECTS, INSTRUMENTS, BY, CLUSTER = "absorbed effects", "instruments", "--by", "--cluster"
LEVERAGE, EXACT, TESTS = "--vcov HC2 or HC3", "--precision exact", "--anova or --test"

# Each pair, and what to do instead.
REFUSED = {
    (EFFECTS, LEVERAGE): "Use HC1 or --cluster",
    (EFFECTS, EXACT): "Leave it out, or write a small effect as a term C(column)",
    (EFFECTS, BY): "Write the effect as a term C(column)",
    (INSTRUMENTS, LEVERAGE): "Use HC1 or --cluster",
    (INSTRUMENTS, BY): "Fit each group with --where",
    (CLUSTER, "--vcov HC0, HC2 or HC3"): "Leave out --vcov",
    (BY, TESTS): "Test one group, with --where or from Python's select",
}


def features(design: Design, options: ModelOptions) -> set[str]:
    found = {
        EFFECTS: design.effects,
        INSTRUMENTS: design.endogenous,
        BY: design.by,
        CLUSTER: options.cluster,
        LEVERAGE: options.vcov in ("HC2", "HC3"),
        "--vcov HC0, HC2 or HC3": options.vcov in ("HC0", "HC2", "HC3"),
        EXACT: options.precision == "exact",
        TESTS: options.anova or options.test,
    }
    return {name for name, present in found.items() if present}


def check(design: Design, options: ModelOptions) -> None:
    present = features(design, options)
    for (one, other), remedy in REFUSED.items():
        if {one, other} <= present:
            raise UsageError(f"A model cannot have both {one} and {other}. {remedy}.")
    if len(design.clusters) > MOST_CLUSTERINGS:
        raise UsageError(f"--cluster may be given {MOST_CLUSTERINGS} times at most. Use fewer.")
    for text in options.test:
        check_early(text, design)
