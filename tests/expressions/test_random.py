"""Generators have the right distributions, and the same streams everywhere."""

import numpy
import pytest

import hetero as ht
import hetero.numpy as np

COUNT = 20_000
# Each method with its arguments, and SciPy's name and arguments for the same distribution.
DISTRIBUTIONS = [
    ("random", (), "uniform", ()),
    ("uniform", (2, 5), "uniform", (2, 3)),
    ("standard_normal", (), "norm", ()),
    ("normal", (1, 3), "norm", (1, 3)),
    ("lognormal", (0, 0.5), "lognorm", (0.5,)),
    ("standard_exponential", (), "expon", ()),
    ("exponential", (2,), "expon", (0, 2)),
    ("laplace", (1, 2), "laplace", (1, 2)),
    ("rayleigh", (2,), "rayleigh", (0, 2)),
    ("weibull", (1.5,), "weibull_min", (1.5,)),
    ("pareto", (3,), "lomax", (3,)),
    ("standard_cauchy", (), "cauchy", ()),
    ("standard_t", (3,), "t", (3,)),
    ("standard_gamma", (0.3,), "gamma", (0.3,)),
    ("gamma", (7, 2), "gamma", (7, 0, 2)),
    ("chisquare", (4,), "chi2", (4,)),
    ("beta", (0.5, 3), "beta", (0.5, 3)),
    ("poisson", (2.5,), "poisson", (2.5,)),
    ("poisson", (40,), "poisson", (40,)),
    ("binomial", (9, 0.3), "binom", (9, 0.3)),
    ("binomial", (5000, 0.9), "binom", (5000, 0.9)),
    ("geometric", (0.2,), "geom", (0.2,)),
    ("integers", (-3, 8), "randint", (-3, 8)),
]


@pytest.mark.parametrize(("name", "arguments", "theirs", "their_arguments"), DISTRIBUTIONS)
def test_distributions(name, arguments, theirs, their_arguments, hetero_device):
    stats = pytest.importorskip("scipy.stats")
    drawn = numpy.sort(getattr(np.random.default_rng(1), name)(*arguments, size=COUNT))
    shares = numpy.searchsorted(drawn, drawn, "right") / COUNT
    expected = getattr(stats, theirs)(*their_arguments).cdf(drawn)
    assert abs(shares - expected).max() < 2 / COUNT**0.5  # Kolmogorov's bound at 0.1%


def test_streams_never_change(hetero_device):
    random = np.random.default_rng(7)
    drawn = random.random(2, "f4"), random.integers(1000, size=3), random.permutation(5)
    assert [each.tolist() for each in drawn] == [
        [0.8604439496994019, 0.7573404908180237],
        [453, 497, 881],
        [3, 1, 4, 2, 0],
    ]


def test_calls_go_on_where_the_last_ended(hetero_device):
    one, other = np.random.default_rng([1, 2]), np.random.default_rng([1, 2])
    assert one.random(3).tolist() + one.random(4).tolist() == other.random(7).tolist()
    assert np.random.default_rng().random().item() != np.random.default_rng().random().item()
    assert np.random.default_rng(one) is one and isinstance(one, np.random.Generator)


def test_choices_and_orders(hetero_device):
    random, x = np.random.default_rng(0), np.arange(100)
    random.shuffle(x)
    assert x.tolist() != sorted(x.tolist()) == [*range(100)]
    assert len(set(random.choice(x, 50, replace=False).tolist())) == 50
    assert set(random.choice(4, 2, False, [0.5, 0, 0.5, 0]).tolist()) == {0, 2}
    shares = np.bincount(random.choice(3, COUNT, p=[0.2, 0, 0.8])) / COUNT
    numpy.testing.assert_allclose(shares, [0.2, 0, 0.8], atol=0.02)
    assert set(random.integers(0, 1, 99, bool, endpoint=True).tolist()) == {False, True}
    points = random.multivariate_normal([1, 2], [[2, 1], [1, 1]], COUNT)
    numpy.testing.assert_allclose(np.cov(points.T), [[2, 1], [1, 1]], atol=0.1)
    means = random.normal(np.asarray([0.0, 9.0]), 1, (COUNT, 2)).mean(0)
    numpy.testing.assert_allclose(means, [0, 9], atol=0.05)


def test_the_older_functions_share_a_generator():
    def drawn():
        np.random.seed(3)
        return [
            np.random.rand(2, 1).tolist(),
            np.random.randn(2).tolist(),
            np.random.randint(9).item(),
        ]

    with ht.device("cpu"):
        assert drawn() == drawn() != [np.random.rand(2, 1).tolist(), *drawn()[1:]]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("normal", (0, -1)),
        ("integers", (3, 3)),
        ("integers", (0, 300, 1, "u1")),
        ("choice", (3, 4, False)),
        ("choice", (2, 1, True, [1, 1])),
        ("poisson", (numpy.nan,)),
        ("uniform", ([0, 0], 1, 3)),
    ],
)
def test_bad_parameters_are_refused(name, arguments):
    with pytest.raises(ValueError), ht.device("cpu"):
        getattr(np.random.default_rng(0), name)(*arguments)
