"""Gemm, its relatives, Einsum and Det."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import Refused, assert_same


def normal(random, *shape):
    return random.standard_normal(shape, np.float32)


def test_gemm_takes_any_rank_from_opset_29(server, random):
    a, b, c = normal(random, 3, 11, 7), normal(random, 13, 11), normal(random, 3, 1, 13)
    want = 0.5 * a.swapaxes(1, 2) @ b.T + 2 * c
    assert_same(server.op("Gemm", a, b, c, alpha=0.5, beta=2, transA=1, transB=1), want, atol=1e-5)
    assert_same(server.op("Gemm", a[0, 0], a[0].T, transA=1), a[0] @ a[0, 0], atol=1e-5)
    with pytest.raises(Refused, match=r"422 .*rank 2"):
        server.op("Gemm", a, b, transA=1, transB=1, opset=13)


def test_old_gemm_broadcasts_only_when_asked(server):
    a, c = np.eye(2, dtype=np.float32), np.float32([1, 2])
    assert_same(server.op("Gemm", a, a, c, broadcast=1, opset=6), a + c)
    with pytest.raises(Refused, match=r"422 .*C has shape"):
        server.op("Gemm", a, a, c, opset=6)


def test_gemm_scales_integers_by_fractions(server):
    a = np.int32([[3, -5], [7, 1]])
    assert_same(server.op("Gemm", a, a, a, alpha=0.25, beta=1.5), (0.25 * (a @ a) + 1.5 * a).astype(np.int32))


@pytest.mark.parametrize(
    ("a", "b", "attributes"),
    [
        ((2, 3, 11, 7), (3, 13, 11), {"transA": 1, "transB": 1, "alpha": 0.3}),
        ((7, 2, 3, 11), (13, 2, 3, 11), {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
    ],
)
def test_fused_matmul(server, random, a, b, attributes):
    inputs = normal(random, *a), normal(random, *b)
    server.op_agrees("FusedMatMul", *inputs, domain="com.microsoft", atol=1e-5, **attributes)


def test_grouped_matmul(server, random):
    x, weights, bias = normal(random, 13, 37), normal(random, 5, 11, 37), normal(random, 5, 11)
    groups = random.integers(0, 5, (13, 2))
    want = np.einsum("mk,msnk->msn", x, weights[groups]) + bias[groups]
    assert_same(server.op("GroupedMatMul", x, weights, groups, bias, transB=1), want, atol=1e-5)
    with pytest.raises(Refused, match=r"422 .*out of range for 5 groups"):
        server.op("GroupedMatMul", x, weights, groups - 1, bias, transB=1)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd, bhkd -> bhqk", [(2, 3, 17, 11), (2, 3, 13, 11)]),
        ("...ij,...jk", [(3, 1, 7, 5), (4, 5, 11)]),
        ("i...i,Aj", [(5, 3, 5), (2, 7)]),
        ("ij,jk->ik", [(3, 1), (5, 7)]),
        ("ij,jk->ki", [(3, 0), (0, 2)]),
        (",i->i", [(), (3,)]),
        ("a,c,b,abc->", [(5,), (7,), (3,), (5, 3, 7)]),
    ],
)
def test_einsum(server, random, equation, shapes):
    inputs = [normal(random, *shape) for shape in shapes]
    assert_same(server.op("Einsum", *inputs, equation=equation), np.einsum(equation, *inputs), atol=1e-5)


@given(st.lists(st.text("abcd", max_size=3), min_size=1, max_size=3), st.permutations("abcd"), st.integers(0, 3))
def test_any_einsum_of_integers(server, terms, order, kept):
    random = np.random.default_rng(0)
    inputs = [random.integers(-4, 5, ["abcd".index(letter) + 2 for letter in term], np.int32) for term in terms]
    equation = ",".join(terms) + "->" + "".join(letter for letter in order[:kept] if letter in "".join(terms))
    assert_same(server.op("Einsum", *inputs, equation=equation), np.einsum(equation, *inputs))


def test_einsum_avoids_a_huge_outer_product(server):
    tall, vector = np.ones((100_000, 2), np.float32), np.ones(100_000, np.float32)
    assert_same(server.op("Einsum", tall, tall, vector, equation="ik,jk,j->i"), vector * 200_000)


@pytest.mark.parametrize(
    ("equation", "cause"),
    [("ij,jk", "2 terms"), ("ijk", "does not fit"), ("ii", "size of 'i'"), ("ij->k", "no input"), ("i1", "letters")],
)
def test_einsum_refuses(server, equation, cause):
    with pytest.raises(Refused, match=f"422 .*{cause}"):
        server.op("Einsum", np.ones((2, 3), np.float32), equation=equation)


@pytest.mark.parametrize("shape", [(0, 0), (0, 7, 7), (2, 5, 3, 3), (3, 11, 11), (211, 211)])
def test_det(server, random, shape):
    x = (np.linalg.qr(normal(random, *shape))[0] * random.uniform(0.8, 1.25, shape[-1])).astype(np.float32)
    assert_same(server.op("Det", x), np.linalg.det(x.astype(np.float64)).astype(np.float32), rtol=1e-4)


def test_det_of_doubles(either_server, random):
    x = random.standard_normal((3, 11, 11))
    assert_same(either_server.op("Det", x), np.linalg.det(x), rtol=1e-12)


def test_det_pivots_and_survives_extremes(server):
    matrices = [
        np.eye(4)[[1, 0, 2, 3]],
        np.diag([1e30, 1e30, 1e-30, 1e-30]),
        np.diag([1e30, 1e30, 1e30, 0]),
        np.diag([1e30, -1e30, 1, 1]),
        np.ones((4, 4)),
        np.diag([1, np.nan, 1, 1]),
    ]
    assert_same(server.op("Det", np.float32(matrices)), np.float32([-1, 1, 0, -np.inf, 0, np.nan]))


def test_det_needs_square_matrices(server):
    with pytest.raises(Refused, match=r"422 .*square"):
        server.op("Det", np.ones((2, 3), np.float32))
