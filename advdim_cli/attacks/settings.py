"""The search's constants. docs/method.md says how they were chosen, and the league's ablation varies them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """The defaults are the standard effort. Differences of distance are logarithms, so 0.01 is 1%."""

    # A step.
    smoothing: float = 1.3
    """The smoothing's width at temperature 1, relative to the perturbation."""
    smoothed_depth: float = 5.0
    """A network with more activations than this is smoothed less in proportion, as the errors of its layers add up."""
    peak_weight: float = 0.45
    """How far the width follows a perturbation's largest entry instead of its root mean square."""
    momentum: float = 0.4
    step_rate: float = 0.7
    """How fast a candidate's steps lengthen or shorten with the cosine between its gradient and its momentum."""
    steady_cosine: float = 0.4
    """The cosine at which they do neither."""
    radius_step: float = 0.75
    """The most that one step changes the radius, at temperature 1."""
    least_slope: float = 0.25
    """The least margin that a relative change of the radius is taken to gain."""

    # A run.
    classes: int = 9
    """How many of the likeliest wrong classes get a candidate."""
    steps: int = 12
    """The length of a run from temperature 1. One that starts cooler is shorter in proportion."""
    first_radius: float = 0.1
    """The largest radius of a start from the clean input, as a share of the whole box."""
    survivors: float = 0.75
    """The share of a sample's candidates that may go on at each checkpoint of a run."""
    slack: float = 0.2
    """How far an estimate may be off at temperature 1 even though nothing has shown it."""

    # A round of restarts.
    restarts: int = 3
    local_temperature: float = 0.5
    """Of the restarts that begin at a candidate's point."""
    run_growth: float = 0.25
    """How much longer each round's run is than the last, as a share of `steps`."""
    restart_noise: float = 0.7
    """The spread of the random factors on a restart's smoothing and first step."""

    # When to stop.
    least_gain: float = 0.012
    """What restarts are expected to gain on any model."""
    error_weight: float = 0.05
    """What they are expected to gain for each unit by which the linear prediction of the distance was off."""
    turning_weight: float = 0.2
    """The same for each unit by which the leader's gradient still turned from step to step."""
    gain_weight: float = 0.2
    """The share of one round's gain that the next is expected to repeat."""
    gain_decay: float = 0.87
    """What is left of these expectations after a round."""
    tolerance: float = 0.01
    """Restarts end once they are expected to gain less than this."""
    reach: float = 2.0
    """A budget is pursued while it lies within this many expected gains."""
    patience: float = 6.0
    """A sample without any example is pursued while its margin lies within this many."""
    most_rounds: int = 12
    """At temperature 1. A sample without any example may have twice as many."""


STANDARD = Settings()
THOROUGH = Settings(
    steps=16, survivors=0.8, slack=0.3, restarts=4, least_gain=0.022, tolerance=0.004, reach=8, most_rounds=20
)
