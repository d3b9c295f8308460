"""The search's constants. docs/method.md says how they were chosen, and the league's ablation varies them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """The defaults are the standard effort. Differences of distance are logarithms, so 0.01 is 1%."""

    # A step.
    smoothing: float = 1.4
    """The smoothing's width at temperature 1, relative to the perturbation."""
    smoothed_depth: float = 5.0
    """A network with more activations than this is smoothed less in proportion, as the errors of its layers add up."""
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
    run_growth: float = 0.15
    """How much longer each round's run is than the last, as a share of `steps`."""
    restart_noise: float = 0.7
    """The spread of the random factor on a restart's smoothing."""
    kick: float = 1.4
    """The spread of those on each coordinate of the first step from a candidate's point."""

    # The exchange of coordinates at ℓ0.
    shortlist: int = 8
    """How many moves are tried before one is taken."""
    exchanges: int = 4
    """How many may fail in a row."""

    # When to stop.
    least_gain: float = 0.0015
    """Restarts end once a round is expected to gain less than this."""
    same_distance: float = 0.03
    """A restart that ends within this of the best distance has found it again."""
    forgetting: float = 4.0
    """In a smaller subspace, what restarts have shown fades with this power of the share that the leader keeps."""
    reach: float = 60.0
    """A budget is pursued while it lies within this many expected gains, and so is a margin without any example."""
    most_rounds: int = 16
    """At temperature 1. A sample without any example may have twice as many."""
    tolerance: float = 0.002
    """How far an example may lie beyond the boundary."""


STANDARD = Settings()
THOROUGH = Settings(
    steps=16, survivors=0.8, slack=0.3, restarts=4, least_gain=0.00015, reach=160, most_rounds=30, tolerance=0.001,
    shortlist=16, exchanges=16,
)  # fmt: skip
