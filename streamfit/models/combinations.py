"""What cannot be fitted together. It is refused before the scan, and the docs list it."""

from streamfit.design.restrictions import check_early
from streamfit.design.terms import Design
from streamfit.errors import UsageError
from streamfit.options import ModelOptions, flag

MOST_CLUSTERINGS = 4
EFFECTS, INSTRUMENTS, BY, TARGETS = "absorbed effects", "instruments", "--by", "several targets"
ROBUST, LEVERAGE, CLUSTER = "robust or clustered errors", "HC2 or HC3", "--cluster"
EXACT, TESTS, VIF = "--precision exact", "--anova or --test", "--vif"
PENALTY, SPARSE, CV = "a penalty", "lasso or elastic net", "--alpha cv"
GLM, ITERATIVE = "a GLM", "--solver iterative"

# Each feature, and the later ones that it does not combine with.
REFUSED = {
    ITERATIVE: (GLM, SPARSE, CV, EFFECTS, INSTRUMENTS, BY, ROBUST, TESTS, VIF, EXACT, TARGETS),
    GLM: (SPARSE, CV, EFFECTS, INSTRUMENTS, BY, LEVERAGE, EXACT, TARGETS),
    PENALTY: (EFFECTS, INSTRUMENTS, BY, ROBUST, TESTS, VIF),
    EFFECTS: (BY, LEVERAGE, EXACT),
    INSTRUMENTS: (BY, LEVERAGE),
    BY: (TESTS,),
    CLUSTER: ("HC0", LEVERAGE),
}
_REMEDIES = {
    EFFECTS: "Write each effect as a term C(column)",
    BY: "Fit each group with --where",
    LEVERAGE: "Use HC1 or --cluster alone",
    CV: "Pass --alpha NUMBER",
    SPARSE: "Use ridge",
    TARGETS: "Fit each target by itself",
}


def features(design: Design, options: ModelOptions) -> set[str]:
    found = {
        EFFECTS: design.effects,
        INSTRUMENTS: design.endogenous,
        BY: design.by,
        TARGETS: design.targets[1:],
        ROBUST: options.robust,
        CLUSTER: options.cluster,
        LEVERAGE: options.vcov in ("HC2", "HC3"),
        "HC0": options.vcov == "HC0",
        EXACT: options.precision == "exact",
        TESTS: options.anova or options.test,
        VIF: options.vif,
        PENALTY: options.penalty != "none",
        SPARSE: options.penalty in ("lasso", "elastic-net"),
        CV: options.cross_validated,
        GLM: options.family != "gaussian",
        ITERATIVE: options.solver == "iterative",
    }
    return {name for name, present in found.items() if present}


def check(design: Design, options: ModelOptions) -> None:
    present = features(design, options)
    for one, others in REFUSED.items():
        if one in present and (other := next(filter(present.__contains__, others), None)):
            remedy = _REMEDIES.get(other, "Leave one out")
            raise UsageError(f"A model cannot have both {one} and {other}. {remedy}.")
    needs = {
        "alpha": (PENALTY in present, "--penalty"),
        "standardize": (PENALTY in present, "--penalty"),
        "l1_ratio": (options.penalty == "elastic-net", "--penalty elastic-net"),
        "folds": (
            CV in present and not options.fold_column,
            "a penalty with --alpha cv, and no --fold-column",
        ),
        "fold_column": (CV in present, "a penalty with --alpha cv"),
        "offset": (
            GLM in present,
            "--family; in least squares, subtract it as in I(y - offset) ~ x",
        ),
    }
    for name, (met, need) in needs.items():
        if getattr(options, name) and not met:
            raise UsageError(f"{flag(name)} needs {need}.")
    if len(design.clusters) > MOST_CLUSTERINGS:
        raise UsageError(f"--cluster may be given {MOST_CLUSTERINGS} times at most. Use fewer.")
    for text in options.test:
        check_early(text, design)
