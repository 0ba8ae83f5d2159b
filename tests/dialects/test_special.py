"""Special functions: their error against mpmath in f64, and their edges against eager."""

import math

import mpmath as mp
import pytest
import torch
from torch import special

import toroid
from support import assert_agrees, program

NAN, INF = math.nan, math.inf


def between(low, high, count=40):
    return torch.rand(count, dtype=torch.float64) * (high - low) + low


def magnitudes(low, high):
    return between(math.log(low), math.log(high)).exp()


def chebyshev(kind, n, x):
    first = {"t": x, "u": 2 * x, "v": 2 * x - 1, "w": 2 * x + 1}[kind]
    return mp.chebyt(n, x) + (first - x) * mp.chebyu(n - 1, x) if n else 1


def inverse_ndtr(p):
    return mp.findroot(
        lambda x: mp.log(mp.ncdf(x) / p), special.ndtri(torch.tensor(float(p), dtype=torch.float64)).item()
    )


def signed(low, high):
    return torch.cat([magnitudes(low, high), -magnitudes(low, high), between(-min(high, 10), min(high, 10))])


def positive(high):
    return torch.cat([magnitudes(1e-9, high), between(0, 10)])


def degrees(high):
    return torch.randint(high, (40,)).double()


# Each has the function, its exact value, its arguments, and a floor: the error allowed is 1e-13 of the larger of the
# value and the floor. A function with zeros away from the origin has no bound on its relative error there.
CASES = {
    "erfc": (torch.erfc, mp.erfc, lambda: [signed(1e-9, 26)], 0),
    "erfcx": (
        special.erfcx,
        lambda x: mp.erfc(x) * mp.exp(x * x),
        lambda: [torch.cat([signed(1e-9, 26), positive(1e6)])],
        0,
    ),
    "erfinv": (torch.erfinv, mp.erfinv, lambda: [torch.cat([signed(1e-9, 1), 1 - magnitudes(1e-15, 1)])], 0),
    "ndtr": (special.ndtr, mp.ncdf, lambda: [signed(1e-9, 8)], 1e-2),
    "ndtri": (special.ndtri, inverse_ndtr, lambda: [torch.cat([magnitudes(1e-300, 1), between(0, 1)])], 0),
    "log_ndtr": (
        special.log_ndtr,
        lambda x: mp.log(mp.ncdf(x)),
        lambda: [torch.cat([signed(1e-9, 8), -positive(1e4)])],
        0,
    ),
    "lgamma": (torch.lgamma, lambda x: mp.loggamma(x).real, lambda: [signed(1e-9, 1e6)], 0.1),
    "digamma": (torch.digamma, mp.digamma, lambda: [signed(1e-9, 1e4)], 0.1),
    "trigamma": (lambda x: torch.polygamma(1, x), lambda x: mp.psi(1, x), lambda: [positive(1e6)], 0),
    "polygamma": (lambda x: torch.polygamma(4, x), lambda x: mp.psi(4, x), lambda: [positive(1e4)], 0),
    "zeta": (special.zeta, mp.zeta, lambda: [1 + magnitudes(1e-3, 30), magnitudes(1e-3, 20)], 0),
    "igamma": (
        torch.igamma,
        lambda a, x: mp.gammainc(a, 0, x, regularized=True),
        lambda: [positive(30), positive(50)],
        1e-2,
    ),
    "igammac": (
        torch.igammac,
        lambda a, x: mp.gammainc(a, x, regularized=True),
        lambda: [positive(30), positive(50)],
        0.1,
    ),
    "i0": (torch.i0, lambda x: mp.besseli(0, x), lambda: [signed(1e-9, 700)], 0),
    "i1": (special.i1, lambda x: mp.besseli(1, x), lambda: [signed(1e-9, 700)], 0),
    "i0e": (special.i0e, lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), lambda: [signed(1e-9, 1e6)], 0),
    "i1e": (special.i1e, lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), lambda: [signed(1e-9, 1e6)], 0),
    "j0": (special.bessel_j0, lambda x: mp.besselj(0, x), lambda: [signed(1e-9, 1e6)], 1e-2),
    "j1": (special.bessel_j1, lambda x: mp.besselj(1, x), lambda: [signed(1e-9, 1e6)], 1e-2),
    "y0": (special.bessel_y0, lambda x: mp.bessely(0, x), lambda: [positive(1e6)], 1e-2),
    "y1": (special.bessel_y1, lambda x: mp.bessely(1, x), lambda: [positive(1e6)], 1e-2),
    "k0": (special.modified_bessel_k0, lambda x: mp.besselk(0, x), lambda: [positive(600)], 0),
    "k1": (special.modified_bessel_k1, lambda x: mp.besselk(1, x), lambda: [positive(600)], 0),
    "k0e": (special.scaled_modified_bessel_k0, lambda x: mp.besselk(0, x) * mp.exp(x), lambda: [positive(1e6)], 0),
    "k1e": (special.scaled_modified_bessel_k1, lambda x: mp.besselk(1, x) * mp.exp(x), lambda: [positive(1e6)], 0),
    "spherical_j0": (special.spherical_bessel_j0, mp.sinc, lambda: [signed(1e-9, 1e4)], 0),
    "airy_ai": (special.airy_ai, mp.airyai, lambda: [signed(1e-9, 20)], 0.1),
    "legendre": (
        special.legendre_polynomial_p,
        lambda x, n: mp.legendre(n, x),
        lambda: [between(-2, 2), degrees(30)],
        1,
    ),
    "laguerre": (
        special.laguerre_polynomial_l,
        lambda x, n: mp.laguerre(n, 0, x),
        lambda: [between(-4, 4), degrees(30)],
        1,
    ),
    "hermite_h": (
        special.hermite_polynomial_h,
        lambda x, n: mp.hermite(n, x),
        lambda: [between(-4, 4), degrees(12)],
        1,
    ),
    "hermite_he": (
        special.hermite_polynomial_he,
        lambda x, n: mp.hermite(n, x / mp.sqrt(2)) / mp.sqrt(2) ** n,
        lambda: [between(-4, 4), degrees(12)],
        1,
    ),
    **{
        f"chebyshev_{kind}": (
            getattr(special, f"chebyshev_polynomial_{kind}"),
            lambda x, n, kind=kind: chebyshev(kind, int(n), x),
            lambda: [between(-1.2, 1.2), degrees(90)],
            1,
        )
        for kind in "tuvw"
    },
    "shifted": (
        special.shifted_chebyshev_polynomial_v,
        lambda x, n: chebyshev("v", int(n), 2 * x - 1),
        lambda: [between(0, 1), degrees(9)],
        1,
    ),
    **{
        name: (getattr(torch, name), getattr(mp, name), lambda high=high: [signed(1e-9, high)], 0)
        for name, high in {
            "tan": 1e3,
            "atan": 1e9,
            "asin": 1,
            "acos": 1,
            "sinh": 710,
            "cosh": 710,
            "asinh": 1e300,
            "atanh": 1,
        }.items()
    },
    "acosh": (torch.acosh, mp.acosh, lambda: [1 + positive(1e300)], 0),
    "exp2": (torch.exp2, lambda x: 2**x, lambda: [signed(1e-9, 1000)], 0),
    "atan2": (torch.atan2, mp.atan2, lambda: [signed(1e-9, 1e9), signed(1e-9, 1e9).flip(0)], 0),
    "hypot": (torch.hypot, mp.hypot, lambda: [signed(1e-300, 1e300), signed(1e-300, 1e300)], 0),
}


def traced(function, args, **options):
    return program(toroid.from_torch(function, args), **options)


@pytest.mark.parametrize("name", CASES)
def test_the_error_is_bounded(name):
    function, exact, arguments, floor = CASES[name]
    args = arguments()
    with mp.workdps(30):
        for found, *point in zip(traced(function, args)(*args).tolist(), *(x.tolist() for x in args), strict=True):
            value = exact(*map(mp.mpf, point))
            assert abs(found - value) <= 1e-13 * max(abs(value), floor), point


def test_the_incomplete_gamma_function_of_a_large_shape():
    a = torch.tensor([300, 9e4, 2e5, 1e7], dtype=torch.float64).repeat(3)
    x = a + a.sqrt() * torch.tensor([-2.0, 0, 1.5]).repeat_interleave(4)
    exact = [
        float(
            mp.quad(lambda t, a=a: mp.exp((a - 1) * mp.log(t) - t - mp.loggamma(a)), mp.linspace(x, a + 12 * a**0.5, 8))
        )
        for a, x in zip(a.tolist(), x.tolist(), strict=True)
    ]
    torch.testing.assert_close(
        traced(torch.igammac, [a, x])(a, x), torch.tensor(exact, dtype=torch.float64), rtol=0, atol=1e-7
    )


EDGES = [NAN, -INF, -7.0, -2.5, -1.0, -0.5, -0.0, 0.0, 0.25, 1.0, 2.0, 6.5, INF]


@pytest.mark.parametrize("name", CASES)
def test_the_edges_are_eagers(name):
    function, _, arguments, _ = CASES[name]
    args = [torch.tensor(EDGES, dtype=torch.float64)]
    if len(arguments()) == 2:
        whole = "polynomial" in function.__name__  # eager's degree is undefined at NaN and infinity
        args = list(torch.cartesian_prod(args[0], args[0][2:-1] if whole else args[0]).T.contiguous())
    found, expected = traced(function, args, target="interp")(*args), function(*args)
    torch.testing.assert_close(found, expected, equal_nan=True, rtol=1e-6, atol=1e-6)


@pytest.mark.usefixtures("triton")
@pytest.mark.parametrize("name", ["erfinv", "lgamma", "zeta", "igamma", "y1", "k0", "airy_ai", "chebyshev_w", "atan2"])
def test_triton_expands_the_same_formulas(name):
    function, _, arguments, _ = CASES[name]
    args = arguments()
    module = toroid.from_torch(function, [x.cpu() for x in args])
    expected = toroid.compile(module, target="interp")(*(x.cpu() for x in args))
    torch.testing.assert_close(program(module)(*args).cpu(), expected, rtol=1e-11, atol=1e-13)


@pytest.mark.usefixtures("each_target")
def test_exact_functions():
    def f(x, y, a, b):
        exponents = torch.ldexp(x, a), *torch.frexp(x), torch.exp2(a.float())
        return *exponents, torch.nextafter(x, y), torch.signbit(x), torch.gcd(a, b), torch.lcm(a, b), a**b

    x, y = torch.cartesian_prod(*[torch.tensor([*EDGES, 1e-42])] * 2).T.contiguous()
    args = [x, y, torch.randint(-60, 60, x.shape), torch.randint(-3, 13, x.shape)]
    assert_agrees(traced(f, args), f, args, exact=True)
